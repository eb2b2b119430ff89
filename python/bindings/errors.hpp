// Exceptions across the border: the library's as `lazulite.Error` and its subclasses, and Python's in C++.
#pragma once

#include <pybind11/pybind11.h>

#include <exception>

#include "lazulite/error.hpp"

namespace lz::python {

/// A Python exception on its way through the library, which may handle it like one of its own.
/// If it gets back to Python unchanged, it is the original again.
class CallbackError : public Error {
 public:
  explicit CallbackError(const pybind11::error_already_set& raised)
      : Error(raised.what()), original(raised) {}

  pybind11::error_already_set original;
};

/// Runs Python code from the library, on any thread.
template <typename Body>
auto callPython(const Body& body) {
  const pybind11::gil_scoped_acquire gil;
  try {
    return body();
  } catch (const pybind11::error_already_set& raised) {
    // Ctrl-C and SystemExit are nobody's to handle.
    if (!raised.matches(PyExc_Exception)) throw;
    throw CallbackError(raised);
  }
}

/// A reference that the library may drop on any thread, under any of its locks.
std::shared_ptr<PyObject> hold(pybind11::handle object);

void setPythonError(const std::exception_ptr& thrown) noexcept;

}  // namespace lz::python
