// `lazulite.DType`: one object for each element type, equal to that type's name and to NumPy's type.
#include <array>

#include "package.hpp"

namespace lz::python {
namespace {

struct DTypeObject {
  DType dtype;
};

constexpr size_t kDTypeCount = static_cast<size_t>(DType::Bool) + 1;
std::array<py::handle, kDTypeCount> dtypeObjects;

std::string nameOfForeign(py::handle object) {
  if (py::isinstance<py::str>(object)) return py::str(object);
  // As in PyTorch, Python's own float means the default dtype.
  if (object.ptr() == reinterpret_cast<PyObject*>(&PyFloat_Type)) return "float32";
  if (object.ptr() == reinterpret_cast<PyObject*>(&PyLong_Type)) return "int64";
  if (PyType_Check(object.ptr())) return py::str(object.attr("__name__"));
  const std::string text = py::str(py::getattr(object, "name", object));
  constexpr std::string_view kTorch = "torch.";
  return text.starts_with(kTorch) ? text.substr(kTorch.size()) : text;
}

}  // namespace

DType dtypeFrom(py::handle object) {
  for (size_t i = 0; i < kDTypeCount; ++i) {
    if (object.is(dtypeObjects[i])) return static_cast<DType>(i);
  }
  return dtypeNamed(nameOfForeign(object));
}

py::handle dtypeObject(DType dtype) { return dtypeObjects[static_cast<size_t>(dtype)]; }

void bindDTypes(Package& package) {
  const auto name = [](const DTypeObject& self) { return std::string(nameOf(self.dtype)); };
  py::class_<DTypeObject> type(package.top, "DType", "An element type. It equals its name and NumPy's type.");
  type.def_property_readonly("name", name, "NumPy's name, such as 'float32'.")
      .def_property_readonly(
          "itemsize", [](const DTypeObject& self) { return byteSize(self.dtype); }, "In bytes.")
      .def_property_readonly(
          "is_floating_point", [](const DTypeObject& self) { return isFloating(self.dtype); },
          "Whether it holds real numbers.")
      .def_property_readonly(
          "dtype",
          [=](const DTypeObject& self) { return py::module_::import("numpy").attr("dtype")(name(self)); },
          "NumPy's dtype, through which NumPy takes this object as one.")
      .def("__str__", name)
      .def("__repr__", [=](const DTypeObject& self) { return "lazulite." + name(self); })
      // A string names a global of the object's module, so a copy is the object itself.
      .def("__reduce__", name)
      .def("__hash__", [=](const DTypeObject& self) { return py::hash(py::str(name(self))); })
      .def("__eq__", [=](const DTypeObject& self, const py::object& other) {
        return name(self) == nameOfForeign(other);
      });
  for (size_t i = 0; i < kDTypeCount; ++i) {
    const DTypeObject object{static_cast<DType>(i)};
    dtypeObjects[i] = py::cast(object).release();
    package.top.attr(name(object).c_str()) = dtypeObjects[i];
  }
}

}  // namespace lz::python
