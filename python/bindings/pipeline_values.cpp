#include "pipeline_values.hpp"

#include <pybind11/stl/filesystem.h>

namespace lz::python {
namespace {

pipelines::Value nestedValueOf(py::handle object, int depth) {
  if (depth > pipelines::kMaxNesting)
    throw Error("a value nests more than " + std::to_string(pipelines::kMaxNesting) + " levels deep");
  PyObject* raw = object.ptr();
  if (object.is_none()) return {};
  if (PyBool_Check(raw)) return raw == Py_True;
  if (PyLong_Check(raw)) {
    const int64_t number = PyLong_AsLongLong(raw);
    if (PyErr_Occurred()) throw py::error_already_set();
    return number;
  }
  if (PyFloat_Check(raw)) return PyFloat_AsDouble(raw);
  if (PyUnicode_Check(raw)) {
    // A path need not be UTF-8.
    return object.attr("encode")("utf-8", "surrogateescape").cast<std::string>();
  }
  if (PyBytes_Check(raw)) return Tensor::copyOf({DType::UInt8, {PyBytes_Size(raw)}}, PyBytes_AsString(raw));
  if (PyList_Check(raw) || PyTuple_Check(raw)) {
    pipelines::List list;
    for (const py::handle each : object) list.push_back(nestedValueOf(each, depth + 1));
    return list;
  }
  if (PyDict_Check(raw)) {
    pipelines::Fields fields;
    for (const auto& [key, each] : py::reinterpret_borrow<py::dict>(object))
      fields[py::str(key)] = nestedValueOf(each, depth + 1);
    return fields;
  }
  if (isNumpyScalar(object)) return nestedValueOf(object.attr("item")(), depth + 1);
  if (const Tensor tensor = tensorOf(object)) return tensor;
  if (py::hasattr(object, "__fspath__")) return object.cast<std::filesystem::path>().string();
  throw TypeError(
      std::string("a pipeline takes arrays, numbers, text, bytes, paths, lists and dictionaries, not ") +
      Py_TYPE(raw)->tp_name);
}

py::object decodedText(const std::string& text) {
  return py::bytes(text).attr("decode")("utf-8", "surrogateescape");
}

}  // namespace

pipelines::Value pipelineValueOf(py::handle object) { return nestedValueOf(object, 0); }

py::object pipelineObjectOf(const pipelines::Value& value) {
  switch (value.kind()) {
    case pipelines::Value::Kind::Boolean:
      return py::bool_(value.boolean());
    case pipelines::Value::Kind::Integer:
      return py::int_(value.integer());
    case pipelines::Value::Kind::Real:
      return py::float_(value.real());
    case pipelines::Value::Kind::Text:
      return decodedText(value.text());
    case pipelines::Value::Kind::Tensor:
      return toNumpy(value.tensor());
    case pipelines::Value::Kind::List: {
      py::list list;
      for (const pipelines::Value& each : value.list()) list.append(pipelineObjectOf(each));
      return list;
    }
    case pipelines::Value::Kind::Fields: {
      py::dict fields;
      for (const auto& [key, each] : value.fields()) fields[py::str(key)] = pipelineObjectOf(each);
      return fields;
    }
    default:
      return py::none();
  }
}

}  // namespace lz::python
