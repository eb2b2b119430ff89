// Creates the exception classes, and translates into them.
#include "errors.hpp"

#include "package.hpp"

namespace lz::python {
namespace {

struct ErrorClass {
  const char* name;
  const char* doc;
  /// The built-in class that code written for NumPy or PyTorch would catch.
  PyObject* const* builtin;
  bool (*matches)(const Error&);
  PyObject* type = nullptr;
};

template <typename Class>
bool isA(const Error& error) {
  return dynamic_cast<const Class*>(&error) != nullptr;
}

ErrorClass errorClasses[] = {
    {"ShapeError", "Shapes or axes that do not fit an op or a model.", &PyExc_ValueError, isA<ShapeError>},
    {"TypeError", "A dtype that an op or a model does not take.", &PyExc_TypeError, isA<TypeError>},
    {"IndexError", "A label or an index outside its range.", &PyExc_IndexError, isA<IndexError>},
    {"FileError", "A file that is missing, damaged or cannot be written.", &PyExc_OSError, isA<FileError>},
    {"NonFiniteLoss", "A step whose loss is NaN or infinite. The model and the optimizer are as they were.",
     &PyExc_FloatingPointError, isA<NonFiniteLoss>},
};
PyObject* baseClass = nullptr;

void raise(const Error& error) {
  if (const auto* callback = dynamic_cast<const CallbackError*>(&error)) {
    PyErr_SetObject(callback->original.type().ptr(), callback->original.value().ptr());
    return;
  }
  PyObject* type = baseClass;
  for (const ErrorClass& each : errorClasses) {
    if (each.matches(error)) type = each.type;
  }
  // A message may quote a path or a name that is not UTF-8.
  const std::string text = error.what();
  const auto decoded = py::reinterpret_steal<py::object>(
      PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "backslashreplace"));
  if (decoded) PyErr_SetObject(type, decoded.ptr());
}

PyObject* addClass(const py::module_& scope, const std::string& name, const char* doc, py::handle bases) {
  PyObject* type = PyErr_NewExceptionWithDoc(("lazulite." + name).c_str(), doc, bases.ptr(), nullptr);
  if (!type) throw py::error_already_set();
  scope.attr(name.c_str()) = py::handle(type);
  return type;
}

}  // namespace

std::shared_ptr<PyObject> hold(py::handle object) {
  const auto release = [](void* held) {
    Py_DECREF(static_cast<PyObject*>(held));
    return 0;
  };
  return {object.inc_ref().ptr(), [release](PyObject* held) {
            if (!Py_IsInitialized()) return;
            // Waiting for the GIL could deadlock with a thread that has it and wants the caller's lock.
            if (PyGILState_Check()) {
              release(held);
            } else {
              Py_AddPendingCall(release, held);
            }
          }};
}

void setPythonError(const std::exception_ptr& thrown) noexcept {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    raise(error);
  } catch (py::error_already_set& error) {
    error.restore();
  } catch (const py::builtin_exception& error) {
    error.set_error();
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const std::exception& error) {
    PyErr_SetString(baseClass, error.what());
  }
}

void bindErrors(Package& package) {
  baseClass =
      addClass(package.top, "Error", "The base of every error that the library raises.", PyExc_RuntimeError);
  for (ErrorClass& each : errorClasses) {
    each.type = addClass(package.top, each.name, each.doc,
                         py::make_tuple(py::handle(baseClass), py::handle(*each.builtin)));
  }
  py::register_local_exception_translator([](std::exception_ptr thrown) {
    try {
      std::rethrow_exception(std::move(thrown));
    } catch (const Error& error) {
      raise(error);
    }
  });
}

}  // namespace lz::python
