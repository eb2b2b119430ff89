// The conversions that are too long to repeat in each file of bindings.
#include "casters.hpp"

namespace lz::python {
namespace {

bool loadInteger(py::handle object, Ints& values) {
  if (!PyIndex_Check(object.ptr())) return false;
  const Py_ssize_t number = PyNumber_AsSsize_t(object.ptr(), PyExc_OverflowError);
  if (number == -1 && PyErr_Occurred()) {
    // An array claims to be an index until it is asked.
    PyErr_Clear();
    return false;
  }
  values.push_back(number);
  return true;
}

bool loadInts(py::handle object, Ints& values) {
  if (object.is_none() || loadInteger(object, values)) return true;
  if (!PySequence_Check(object.ptr()) && !isVariable(object.ptr())) return false;
  for (const py::handle item : object) {
    if (!loadInteger(item, values)) return false;
  }
  return true;
}

void appendVariables(py::handle result, VARPS& variables, int depth) {
  constexpr int kMaxDepth = 32;
  if (depth > kMaxDepth) throw TypeError("a result is nested too deeply, or contains itself");
  if (py::isinstance<py::dict>(result)) {
    for (const auto& item : py::reinterpret_borrow<py::dict>(result))
      appendVariables(item.second, variables, depth + 1);
  } else if (py::isinstance<py::tuple>(result) || py::isinstance<py::list>(result)) {
    for (const py::handle item : result) appendVariables(item, variables, depth + 1);
  } else if (!variables.emplace_back(toVariable(result.ptr()))) {
    throw TypeError(std::string("expected variables, or tuples, lists or dictionaries of them, but got ") +
                    Py_TYPE(result.ptr())->tp_name);
  }
}

}  // namespace

Ints intsOf(py::handle object) {
  Ints values;
  if (!loadInts(object, values))
    throw TypeError("expected integers, but got " + std::string(py::repr(object)));
  return values;
}

Ints intsOfArguments(const py::args& arguments) {
  return arguments.size() == 1 ? intsOf(arguments[0]) : intsOf(arguments);
}

VARPS flattenVariables(py::handle result) {
  VARPS variables;
  appendVariables(result, variables, 0);
  return variables;
}

py::object packVariables(const VARPS& variables) {
  if (variables.size() == 1) return py::cast(variables[0]);
  return py::tuple(py::cast(variables));
}

}  // namespace lz::python

namespace pybind11::detail {

using namespace lz::python;

bool type_caster<VariableList>::load(handle source, bool /*convert*/) {
  if (PyList_CheckExact(source.ptr()) || PyTuple_CheckExact(source.ptr())) {
    value.reserve(PySequence_Fast_GET_SIZE(source.ptr()));
    for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(source.ptr()); ++i) {
      const auto item = reinterpret_borrow<object>(PySequence_Fast_GET_ITEM(source.ptr(), i));
      if (!value.emplace_back(toVariable(item.ptr()))) return false;
    }
    return true;
  }
  // An array is iterable too, but stands for one variable and not for its rows.
  if (isVariable(source.ptr()) || PyObject_CheckBuffer(source.ptr()) || hasattr(source, "__dlpack__")) {
    return static_cast<bool>(value.emplace_back(toVariable(source.ptr())));
  }
  if (!isinstance<iterable>(source)) return false;
  for (const handle item : source) {
    if (!value.emplace_back(toVariable(item.ptr()))) return false;
  }
  return true;
}

bool type_caster<IntList>::load(handle source, bool /*convert*/) { return loadInts(source, value); }

handle type_caster<IntList>::cast(const lz::Ints& values, return_value_policy /*policy*/, handle /*parent*/) {
  tuple result(values.size());
  for (size_t i = 0; i < values.size(); ++i) result[i] = int_(values[i]);
  return result.release();
}

bool type_caster<lz::Scalar>::load(handle source, bool /*convert*/) {
  const std::optional<lz::Scalar> number = numberOf(source.ptr());
  if (number) value = *number;
  return number.has_value();
}

bool type_caster<lz::Operand>::load(handle source, bool convert) {
  if (isVariable(source.ptr())) {
    value = variableOf(source.ptr());
  } else if (const std::optional<lz::Scalar> number = numberOf(source.ptr())) {
    value = *number;
  } else {
    // An Operand only points to its variable, which therefore has to last for the whole call.
    const object copy = pybind11::cast(convert ? toVariable(source.ptr()) : lz::VARP());
    if (copy.is_none()) return false;
    loader_life_support::add_patient(copy);
    value = variableOf(copy.ptr());
  }
  return true;
}

}  // namespace pybind11::detail
