// `lazulite.Variable`: a plain CPython type, since a pybind11 class costs more than building an op does.
#pragma once

#include <Python.h>

#include <optional>

#include "lazulite/varp.hpp"

namespace lz::python {

struct VariableObject {
  PyObject base;
  PyObject* weakReferences;
  /// Set while this is the one object that stands for a parameter or a buffer.
  const Node* registeredAs;
  VARP value;
};

/// Null until `createVariableType` has run.
extern PyTypeObject* variableType;
void createVariableType();

inline bool isVariable(PyObject* object) { return Py_TYPE(object) == variableType; }
inline VARP& variableOf(PyObject* object) { return reinterpret_cast<VariableObject*>(object)->value; }

/// A new reference; None for an empty variable. A parameter or a buffer always gets the same object, so
/// that `is`, sets and dictionaries work on it.
PyObject* wrap(VARP variable);
/// Makes `object` stand for another variable.
void rebind(PyObject* object, VARP variable);
/// What an in-place op does: writes a parameter or a buffer, and rebinds any other variable.
void assign(PyObject* object, VARP variable);

/// A Python or NumPy number.
std::optional<Scalar> numberOf(PyObject* object);
/// A variable as it is, or a constant copy of anything that `tensorOf` takes. Empty for anything else.
VARP toVariable(PyObject* object);

/// Throws if `x` is a trainable parameter and gradients are on: PyTorch's rule for changing it in place.
void requireAssignable(const VARP& x);

}  // namespace lz::python
