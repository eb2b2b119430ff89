// Tensors to and from Python's arrays. Data is always copied, so neither side sees the other's later writes.
#pragma once

#include <pybind11/pybind11.h>

#include <optional>

#include "lazulite/error.hpp"
#include "lazulite/varp.hpp"

namespace lz::python {

namespace py = pybind11;

/// Reads with the GIL released.
Tensor compute(const VARP& x);

/// From a variable, a number, nested lists, or an array with any strides that offers a buffer, DLPack or
/// `__array__`. Python floats give float32 unless `dtype` is given. Empty for anything else.
Tensor tensorOf(py::handle data, std::optional<DType> dtype = {});
Tensor fromDlpack(py::handle producer);
py::capsule toDlpack(Tensor tensor);
/// A writable array. NumPy has no bfloat16, which becomes float32.
py::object toNumpy(const Tensor& tensor);
/// The only element, as a Python bool, int or float.
py::object itemOf(const Tensor& tensor);

/// Does not import NumPy.
bool isNumpyScalar(py::handle object);
/// From a `lazulite.dtype`, a name, or a NumPy, PyTorch or Python type. Throws for anything else.
DType dtypeFrom(py::handle object);
py::handle dtypeObject(DType dtype);

}  // namespace lz::python
