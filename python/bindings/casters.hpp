// How arguments and results convert, and the names that they get in signatures and type stubs.
#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "arrays.hpp"
#include "lazulite/module.hpp"
#include "lazulite/ops/elementwise.hpp"
#include "variable_object.hpp"

namespace lz::python {

/// An argument that may be None, which gives an empty VARP.
struct OptionalVariable : VARP {};
/// An argument that is one integer, a sequence of them, or None for none. As a result, a tuple.
struct IntList : Ints {};
/// An argument that is any iterable of variables, or one variable.
struct VariableList : VARPS {};

/// Throws a `TypeError` unless `object` fits an `IntList`.
Ints intsOf(py::handle object);
/// For `f(2, 3)` and `f((2, 3))` alike.
Ints intsOfArguments(const py::args& arguments);
/// The variables in a result: one, or any nesting of tuples, lists and dictionaries.
VARPS flattenVariables(py::handle result);
/// One variable as itself, several as a tuple.
py::object packVariables(const VARPS& variables);
/// A pointer that also keeps `object` alive, with its attributes and its overrides.
ModulePtr sharedModule(py::handle object);

}  // namespace lz::python

namespace pybind11::detail {

template <>
struct type_caster<lz::VARP> {
  PYBIND11_TYPE_CASTER(lz::VARP, io_name("VariableLike", "Variable"));
  bool load(handle source, bool convert) {
    if (convert || lz::python::isVariable(source.ptr())) value = lz::python::toVariable(source.ptr());
    return static_cast<bool>(value);
  }
  static handle cast(lz::VARP x, return_value_policy /*policy*/, handle /*parent*/) {
    return lz::python::wrap(std::move(x));
  }
};

template <>
struct type_caster<lz::python::OptionalVariable> {
  PYBIND11_TYPE_CASTER(lz::python::OptionalVariable, io_name("VariableLike | None", "Variable | None"));
  bool load(handle source, bool /*convert*/) {
    value = {lz::python::toVariable(source.ptr())};
    return value || source.is_none();
  }
  static handle cast(const lz::VARP& x, return_value_policy /*policy*/, handle /*parent*/) {
    return lz::python::wrap(x);
  }
};

template <>
struct type_caster<lz::python::VariableList> {
  PYBIND11_TYPE_CASTER(lz::python::VariableList,
                       const_name("collections.abc.Iterable[VariableLike] | Variable"));
  bool load(handle source, bool convert);
};

template <>
struct type_caster<lz::Tensor> {
  PYBIND11_TYPE_CASTER(lz::Tensor, io_name("VariableLike", "Variable"));
  bool load(handle source, bool /*convert*/) {
    return static_cast<bool>(value = lz::python::tensorOf(source));
  }
  static handle cast(const lz::Tensor& tensor, return_value_policy /*policy*/, handle /*parent*/) {
    return lz::python::wrap(lz::constant(tensor));
  }
};

template <>
struct type_caster<lz::python::IntList> {
  PYBIND11_TYPE_CASTER(lz::python::IntList,
                       io_name("int | collections.abc.Sequence[int] | None", "tuple[int, ...]"));
  bool load(handle source, bool convert);
  static handle cast(const lz::Ints& values, return_value_policy policy, handle parent);
};

template <>
struct type_caster<lz::DType> {
  PYBIND11_TYPE_CASTER(lz::DType, io_name("DTypeLike", "DType"));
  bool load(handle source, bool /*convert*/) {
    if (!source.is_none()) value = lz::python::dtypeFrom(source);
    return !source.is_none();
  }
  static handle cast(lz::DType dtype, return_value_policy /*policy*/, handle /*parent*/) {
    return lz::python::dtypeObject(dtype).inc_ref();
  }
};

/// For the two types that have no default constructor.
template <typename Value>
struct NumberCaster {
  template <typename T>
  using cast_op_type = Value;
  operator Value() const { return value; }  // NOLINT(google-explicit-constructor)
  Value value = 0;
};

template <>
struct type_caster<lz::Scalar> : NumberCaster<lz::Scalar> {
  static constexpr auto name = const_name("float");
  bool load(handle source, bool convert);
};

template <>
struct type_caster<lz::Operand> : NumberCaster<lz::Operand> {
  static constexpr auto name = const_name("VariableLike");
  bool load(handle source, bool convert);
};

template <>
struct type_caster<lz::ModulePtr> : copyable_holder_caster<lz::Module, lz::ModulePtr> {
  bool load(handle source, bool /*convert*/) {
    return static_cast<bool>(shared_ptr_storage = lz::python::sharedModule(source));
  }
};

}  // namespace pybind11::detail
