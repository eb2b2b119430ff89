// The Variable type's life cycle, operators and indexing, each a direct slot of the type.
#include "variable_object.hpp"

#include <structmember.h>

#include <unordered_map>

#include "arrays.hpp"
#include "casters.hpp"
#include "errors.hpp"
#include "lazulite/grad.hpp"
#include "lazulite/ops/indexing.hpp"
#include "lazulite/ops/linalg.hpp"
#include "lazulite/ops/movement.hpp"
#include "lazulite/ops/reshape.hpp"

namespace lz::python {

PyTypeObject* variableType = nullptr;

namespace {

using Binary = VARP (*)(const Operand&, const Operand&);

VariableObject* fields(PyObject* object) { return reinterpret_cast<VariableObject*>(object); }

/// Never destroyed, since Python may drop variables after static destructors have run.
std::unordered_map<const Node*, PyObject*>& slotObjects() {
  static auto* objects = new std::unordered_map<const Node*, PyObject*>;
  return *objects;
}

bool isModelSlot(const VARP& x) {
  const Kind kind = x.kind();
  return kind == Kind::Parameter || kind == Kind::Buffer;
}

PyObject* newObject(VARP variable) {
  VariableObject* object = PyObject_New(VariableObject, variableType);
  if (!object) throw std::bad_alloc();
  object->weakReferences = nullptr;
  object->registeredAs = nullptr;
  new (&object->value) VARP(std::move(variable));
  return &object->base;
}

void registerSlot(PyObject* object) {
  const Node* node = variableOf(object).node().get();
  if (slotObjects().emplace(node, object).second) fields(object)->registeredAs = node;
}

void unregisterSlot(PyObject* object) {
  if (const Node* node = std::exchange(fields(object)->registeredAs, nullptr)) slotObjects().erase(node);
}

void deallocate(PyObject* object) {
  unregisterSlot(object);
  if (fields(object)->weakReferences) PyObject_ClearWeakRefs(object);
  fields(object)->value.~VARP();
  PyObject_Free(object);
  Py_DECREF(variableType);
}

/// A slot reports an exception by setting it and returning `failure`.
template <typename Result, typename Body>
Result guarded(Result failure, const Body& body) noexcept {
  try {
    return body();
  } catch (...) {
    setPythonError(std::current_exception());
    return failure;
  }
}

template <typename Body>
PyObject* guarded(const Body& body) noexcept {
  return guarded<PyObject*>(nullptr, body);
}

/// `copy` holds what an array was converted to.
std::optional<Operand> operandOf(PyObject* object, VARP& copy) {
  if (isVariable(object)) return Operand(variableOf(object));
  if (const std::optional<Scalar> number = numberOf(object)) return Operand(*number);
  copy = toVariable(object);
  return copy ? std::optional(Operand(copy)) : std::nullopt;
}

PyObject* applyBinary(Binary op, PyObject* left, PyObject* right) {
  return guarded([&] {
    VARP leftCopy;
    VARP rightCopy;
    const std::optional<Operand> a = operandOf(left, leftCopy);
    const std::optional<Operand> b = operandOf(right, rightCopy);
    return a && b ? wrap(op(*a, *b)) : Py_NewRef(Py_NotImplemented);
  });
}

template <Binary Function>
PyObject* binary(PyObject* left, PyObject* right) {
  return applyBinary(Function, left, right);
}

/// `w -= step` writes a parameter or a buffer. Any other variable is immutable, so the name moves on.
PyObject* applyInPlace(Binary op, PyObject* left, PyObject* right) {
  const auto result = py::reinterpret_steal<py::object>(applyBinary(op, left, right));
  if (!result || !isVariable(result.ptr()) || !isModelSlot(variableOf(left))) return Py_XNewRef(result.ptr());
  return guarded([&] {
    assign(left, variableOf(result.ptr()));
    return Py_NewRef(left);
  });
}

template <Binary Function>
PyObject* inPlace(PyObject* left, PyObject* right) {
  return applyInPlace(Function, left, right);
}

template <VARP (*Function)(const VARP&)>
PyObject* unary(PyObject* self) {
  return guarded([&] { return wrap(Function(variableOf(self))); });
}

VARP matrixProduct(const Operand& a, const Operand& b) {
  if (!a.variable() || !b.variable()) throw TypeError("matmul: an operand of @ is a plain number");
  return matmul(*a.variable(), *b.variable());
}

PyObject* power(PyObject* base, PyObject* exponent, PyObject* modulus) {
  return modulus == Py_None ? applyBinary(pow, base, exponent) : Py_NewRef(Py_NotImplemented);
}

PyObject* powerInPlace(PyObject* base, PyObject* exponent, PyObject* modulus) {
  return modulus == Py_None ? applyInPlace(pow, base, exponent) : Py_NewRef(Py_NotImplemented);
}

PyObject* compare(PyObject* left, PyObject* right, int relation) {
  // In the order of Py_LT to Py_GE.
  static constexpr Binary kRelations[] = {less, lessEqual, equal, notEqual, greater, greaterEqual};
  return applyBinary(kRelations[relation], left, right);
}

PyObject* positive(PyObject* self) { return Py_NewRef(self); }

int truth(PyObject* self) {
  return guarded(-1, [&] { return compute(variableOf(self)).item<bool>() ? 1 : 0; });
}

PyObject* asFloat(PyObject* self) {
  return guarded([&] { return PyFloat_FromDouble(compute(variableOf(self)).item<double>()); });
}

PyObject* asInteger(PyObject* self) {
  return guarded([&] { return PyNumber_Long(itemOf(compute(variableOf(self))).ptr()); });
}

PyObject* asIndex(PyObject* self) {
  const VARP& x = variableOf(self);
  if (isInteger(x.dtype()) && x.rank() == 0) return asInteger(self);
  return guarded([]() -> PyObject* { throw TypeError("only an integer variable of rank 0 is an index"); });
}

Py_ssize_t length(PyObject* self) {
  return guarded<Py_ssize_t>(-1, [&] {
    const VARP& x = variableOf(self);
    if (x.rank() == 0) throw TypeError("a variable of rank 0 has no length");
    if (x.size(0) == kFree) throw TypeError("the first dimension is free until the input is written");
    return x.size(0);
  });
}

PyObject* iterate(PyObject* self) {
  if (length(self) < 0) return nullptr;
  return guarded([&] { return PyObject_GetIter(py::cast(unbind(variableOf(self))).ptr()); });
}

int64_t integerOf(PyObject* object) {
  // Out of range, the bounds of a slice are clamped.
  const Py_ssize_t number = PyNumber_AsSsize_t(object, nullptr);
  if (number == -1 && PyErr_Occurred()) throw py::error_already_set();
  return number;
}

IndexEntry entryOf(PyObject* key) {
  if (key == Py_None) return NewAxis{};
  if (key == Py_Ellipsis) return Ellipsis{};
  if (PySlice_Check(key)) {
    const auto* slice = reinterpret_cast<PySliceObject*>(key);
    const auto bound = [](PyObject* end) {
      return end == Py_None ? std::nullopt : std::optional(integerOf(end));
    };
    return Slice{bound(slice->start), bound(slice->stop), bound(slice->step).value_or(1)};
  }
  if (const std::optional<Scalar> number = numberOf(key); number && number->dtype() == DType::Int64) {
    return number->integer();
  }
  if (PyList_Check(key) && PyList_GET_SIZE(key) == 0) return constant(Tensor(DType::Int64, {0}));
  if (VARP indices = toVariable(key)) return indices;
  throw TypeError(std::string("an index cannot be a ") + Py_TYPE(key)->tp_name);
}

std::vector<IndexEntry> entriesOf(PyObject* key) {
  if (!PyTuple_Check(key)) return {entryOf(key)};
  std::vector<IndexEntry> entries;
  entries.reserve(PyTuple_GET_SIZE(key));
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(key); ++i) entries.push_back(entryOf(PyTuple_GET_ITEM(key, i)));
  return entries;
}

PyObject* getItem(PyObject* self, PyObject* key) {
  return guarded([&] { return wrap(index(variableOf(self), entriesOf(key))); });
}

int setItem(PyObject* self, PyObject* key, PyObject* given) {
  return guarded(-1, [&] {
    VARP copy;
    const std::optional<Operand> values = given ? operandOf(given, copy) : std::nullopt;
    if (!values) throw TypeError("elements can only be replaced by a variable, an array or a number");
    const VARP target = variableOf(self);
    VARP result = indexPut(target, entriesOf(key), *values);
    assign(self, std::move(result));
    return 0;
  });
}

Py_hash_t hashByIdentity(PyObject* self) { return PyBaseObject_Type.tp_hash(self); }

template <typename Function>
PyType_Slot slot(int id, Function* function) {
  return {id, reinterpret_cast<void*>(function)};
}

}  // namespace

PyObject* wrap(VARP variable) {
  if (!variable) return Py_NewRef(Py_None);
  if (!isModelSlot(variable)) return newObject(std::move(variable));
  const auto known = slotObjects().find(variable.node().get());
  if (known != slotObjects().end()) return Py_NewRef(known->second);
  PyObject* object = newObject(std::move(variable));
  registerSlot(object);
  return object;
}

void rebind(PyObject* object, VARP variable) {
  unregisterSlot(object);
  variableOf(object) = std::move(variable);
  if (isModelSlot(variableOf(object))) registerSlot(object);
}

void assign(PyObject* object, VARP variable) {
  const VARP target = variableOf(object);
  if (!isModelSlot(target)) return rebind(object, std::move(variable));
  requireAssignable(target);
  target.write(compute(isFloating(target.dtype()) ? cast(variable, target.dtype()) : variable));
}

std::optional<Scalar> numberOf(PyObject* object) {
  if (PyFloat_Check(object)) return PyFloat_AS_DOUBLE(object);
  if (PyBool_Check(object)) return object == Py_True;
  if (PyLong_Check(object)) {
    int overflow = 0;
    const int64_t number = PyLong_AsLongLongAndOverflow(object, &overflow);
    if (overflow != 0) throw TypeError("an integer does not fit in int64");
    return number;
  }
  if (isVariable(object) || !isNumpyScalar(object)) return std::nullopt;
  const py::object item = py::handle(object).attr("item")();
  return Py_TYPE(item.ptr()) == Py_TYPE(object) ? std::nullopt : numberOf(item.ptr());
}

VARP toVariable(PyObject* object) {
  if (isVariable(object)) return variableOf(object);
  Tensor contents = tensorOf(object);
  return contents ? constant(std::move(contents)) : VARP();
}

void requireAssignable(const VARP& x) {
  if (x.kind() == Kind::Parameter && x.requiresGrad() && isGradEnabled()) {
    throw Error(
        "a trainable parameter can be changed in place only inside `with lz.no_grad():`, or by write()");
  }
}

void createVariableType() {
  static PyMemberDef members[] = {
      {"__weaklistoffset__", T_PYSSIZET, offsetof(VariableObject, weakReferences), READONLY, nullptr}, {}};
  static char doc[] =
      "A lazy tensor: its shape and dtype are known at once, and its elements are computed when they are "
      "read.";
  PyType_Slot slots[] = {
      {Py_tp_doc, doc},
      {Py_tp_members, members},
      slot(Py_tp_dealloc, deallocate),
      slot(Py_tp_hash, hashByIdentity),
      slot(Py_tp_richcompare, compare),
      slot(Py_tp_iter, iterate),
      slot(Py_mp_length, length),
      slot(Py_mp_subscript, getItem),
      slot(Py_mp_ass_subscript, setItem),
      slot(Py_nb_add, binary<add>),
      slot(Py_nb_subtract, binary<subtract>),
      slot(Py_nb_multiply, binary<multiply>),
      slot(Py_nb_true_divide, binary<divide>),
      slot(Py_nb_floor_divide, binary<floorDivide>),
      slot(Py_nb_remainder, binary<remainder>),
      slot(Py_nb_matrix_multiply, binary<matrixProduct>),
      slot(Py_nb_and, binary<bitwiseAnd>),
      slot(Py_nb_or, binary<bitwiseOr>),
      slot(Py_nb_xor, binary<bitwiseXor>),
      slot(Py_nb_lshift, binary<shiftLeft>),
      slot(Py_nb_rshift, binary<shiftRight>),
      slot(Py_nb_power, power),
      slot(Py_nb_inplace_add, inPlace<add>),
      slot(Py_nb_inplace_subtract, inPlace<subtract>),
      slot(Py_nb_inplace_multiply, inPlace<multiply>),
      slot(Py_nb_inplace_true_divide, inPlace<divide>),
      slot(Py_nb_inplace_floor_divide, inPlace<floorDivide>),
      slot(Py_nb_inplace_remainder, inPlace<remainder>),
      slot(Py_nb_inplace_matrix_multiply, inPlace<matrixProduct>),
      slot(Py_nb_inplace_and, inPlace<bitwiseAnd>),
      slot(Py_nb_inplace_or, inPlace<bitwiseOr>),
      slot(Py_nb_inplace_xor, inPlace<bitwiseXor>),
      slot(Py_nb_inplace_lshift, inPlace<shiftLeft>),
      slot(Py_nb_inplace_rshift, inPlace<shiftRight>),
      slot(Py_nb_inplace_power, powerInPlace),
      slot(Py_nb_negative, unary<negative>),
      slot(Py_nb_absolute, unary<abs>),
      slot(Py_nb_invert, unary<bitwiseNot>),
      slot(Py_nb_positive, positive),
      slot(Py_nb_bool, truth),
      slot(Py_nb_float, asFloat),
      slot(Py_nb_int, asInteger),
      slot(Py_nb_index, asIndex),
      {},
  };
  PyType_Spec spec{"lazulite.Variable", sizeof(VariableObject), 0,
                   Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
  variableType = reinterpret_cast<PyTypeObject*>(PyType_FromSpec(&spec));
  if (!variableType) throw py::error_already_set();
}

}  // namespace lz::python
