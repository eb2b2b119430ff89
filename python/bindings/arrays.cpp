// Conversions through the buffer protocol and NumPy, which is imported only when it is first needed.
#include "arrays.hpp"

#include <cstring>

#include "array_memory.hpp"
#include "variable_object.hpp"

namespace lz::python {
namespace {

py::module_ numpy() { return py::module_::import("numpy"); }

/// Empty unless `object` offers row-major elements of a known type.
Tensor copyOfBuffer(py::handle object) {
  if (!PyObject_CheckBuffer(object.ptr())) return {};
  const ArrayMemory memory(object, ArrayMemory::Access::Read);
  if (!memory) return {};
  const Type& type = memory.type();
  if (type.dtype != DType::Bool) return Tensor::copyOf(type, memory.data());
  // A view can give NumPy bools other than 0 and 1.
  return Tensor::copyOf({DType::UInt8, type.shape}, memory.data()).to(DType::Bool);
}

Tensor copyThroughNumpy(py::handle data) {
  py::object array;
  try {
    array = numpy().attr("asarray")(data, py::arg("order") = "C");
  } catch (const py::error_already_set& error) {
    if (!error.matches(PyExc_ValueError)) throw;
    throw ShapeError("the data is not an array: " + std::string(py::str(error.value())));
  }
  const std::string name = py::str(array.attr("dtype").attr("name"));
  if (name == "bfloat16") {
    const Tensor bits = copyOfBuffer(array.attr("view")("uint16"));
    return {{DType::BFloat16, bits.shape()}, bits.storage()};
  }
  if (!array.attr("dtype").attr("isnative").cast<bool>()) array = array.attr("astype")(name);
  Tensor tensor = copyOfBuffer(array);
  if (!tensor)
    throw TypeError("an array of dtype " + name + " cannot be a variable: its elements must be real numbers");
  return tensor;
}

bool isInstanceOfNumpy(py::handle object, const char* className) {
  PyObject* loaded = PyDict_GetItemString(PyImport_GetModuleDict(), "numpy");
  return loaded && py::isinstance(object, py::handle(loaded).attr(className));
}

}  // namespace

Tensor compute(const VARP& x) {
  // Another thread may rebind the object that `x` lives in.
  const VARP held = x;  // NOLINT(performance-unnecessary-copy-initialization)
  const py::gil_scoped_release release;
  return held.read();
}

Tensor tensorOf(py::handle data, std::optional<DType> dtype) {
  PyObject* object = data.ptr();
  if (PyBytes_Check(object) || PyUnicode_Check(object)) return {};
  Tensor tensor = isVariable(object) ? compute(variableOf(object)) : copyOfBuffer(data);
  if (!tensor) {
    if (PyLong_Check(object) || PyFloat_Check(object)) {
      const Scalar number = numberOf(object).value_or(0);
      return Tensor::scalar(number, dtype.value_or(number.dtype()));
    }
    if (PyList_Check(object) || PyTuple_Check(object) || PyRange_Check(object)) {
      tensor = copyThroughNumpy(data);
      if (!dtype && tensor.dtype() == DType::Float64) dtype = DType::Float32;
    } else if (!PyObject_CheckBuffer(object) && py::hasattr(data, "__dlpack__")) {
      tensor = fromDlpack(data);
    } else if (PyObject_CheckBuffer(object) || py::hasattr(data, "__array__") ||
               py::hasattr(data, "__array_interface__")) {
      tensor = copyThroughNumpy(data);
    } else {
      return {};
    }
  }
  return dtype ? tensor.to(*dtype) : tensor;
}

py::object toNumpy(const Tensor& tensor) {
  if (tensor.dtype() == DType::BFloat16) return toNumpy(tensor.to(DType::Float32));
  py::list shape;
  for (const int64_t size : tensor.shape()) shape.append(size);
  py::object array = numpy().attr("empty")(shape, nameOf(tensor.dtype()));
  const ArrayMemory memory(array, ArrayMemory::Access::Write);
  if (!memory) throw std::bad_alloc();
  if (tensor.bytes() > 0) std::memcpy(memory.data(), tensor.data(), tensor.bytes());
  return array;
}

py::object itemOf(const Tensor& tensor) {
  if (isFloating(tensor.dtype())) return py::float_(tensor.item<double>());
  if (tensor.dtype() == DType::Bool) return py::bool_(tensor.item<bool>());
  return isUnsigned(tensor.dtype()) ? py::int_(tensor.item<uint64_t>()) : py::int_(tensor.item<int64_t>());
}

bool isNumpyScalar(py::handle object) {
  // Arrays, the common case, are sequences and scalars are not.
  return !PySequence_Check(object.ptr()) && isInstanceOfNumpy(object, "generic");
}

}  // namespace lz::python
