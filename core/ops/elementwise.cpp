// Element-wise ops. Their operands broadcast, and op functions have given them one dtype.
#include "core/math_functions.hpp"
#include "core/message.hpp"
#include "core/ops/families.hpp"
#include "core/shape_math.hpp"

namespace lz {
namespace {

Types broadcastFrom(const Signature& in, size_t firstValue) {
  Types types(1);
  types[0] = {in[firstValue].dtype, in[0].shape};
  for (size_t i = 1; i < in.size(); ++i) {
    if (i > firstValue) requireSameDType(in[firstValue], in[i]);
    if (in[i].shape != types[0].shape) types[0].shape = broadcastShapes(types[0].shape, in[i].shape);
  }
  return types;
}

Types anyDType(const Signature& in) { return broadcastFrom(in, 0); }

Types numeric(const Signature& in) {
  if (in[0].dtype == DType::Bool) fail<TypeError>("it does not take bool; cast first, or use a logical op");
  return anyDType(in);
}

Types floating(const Signature& in) {
  requireFloating(in[0], "the operand");
  return anyDType(in);
}

Types bits(const Signature& in) {
  if (isFloating(in[0].dtype)) fail<TypeError>("it takes integers or bools, not ", in[0].dtype);
  return anyDType(in);
}

Types integer(const Signature& in) {
  if (!isInteger(in[0].dtype)) fail<TypeError>("it takes integers, not ", in[0].dtype);
  return anyDType(in);
}

Types bounded(const Signature& in) {
  const double low = in.attributes.real("low");
  const double high = in.attributes.real("high");
  if (!(low <= high)) fail("the lower bound ", low, " must not be above the upper bound ", high);
  return floating(in);
}

Types comparison(const Signature& in) {
  Types types = anyDType(in);
  types[0].dtype = DType::Bool;
  return types;
}

Types whereTypes(const Signature& in) {
  if (in[0].dtype != DType::Bool) fail<TypeError>("the condition is ", in[0], " but must be bool");
  return broadcastFrom(in, 1);
}

Types castTypes(const Signature& in) { return {{in.attributes.dtype("dtype"), in[0].shape}}; }

OpInfo row(Op op, std::string_view name, int inputs, ShapeRule rule) {
  return {op, name, OpClass::Elementwise, inputs, inputs, rule};
}

}  // namespace

OpRows elementwiseOps() {
  OpRows rows = {
      row(Op::Cast, "cast", 1, castTypes),
      row(Op::Negative, "negative", 1, numeric),
      row(Op::Abs, "abs", 1, numeric),
      row(Op::Sign, "sign", 1, numeric),
      row(Op::Floor, "floor", 1, floating),
      row(Op::Ceil, "ceil", 1, floating),
      row(Op::Round, "round", 1, floating),
      row(Op::Trunc, "trunc", 1, floating),
      row(Op::Sqrt, "sqrt", 1, floating),
      row(Op::Sigmoid, "sigmoid", 1, floating),
      // Limits to ["low", "high"]. With "closed" set, the gradient passes at the bounds too.
      row(Op::Clamp, "clamp", 1, bounded),
      // The first operand, but 0 where the second is at or past "low" or "high".
      row(Op::Gate, "gate", 2, bounded),
      row(Op::Add, "add", 2, anyDType),
      row(Op::Subtract, "subtract", 2, numeric),
      row(Op::Multiply, "multiply", 2, anyDType),
      // Truncates integers.
      row(Op::Divide, "divide", 2, numeric),
      row(Op::FloorDivide, "floorDivide", 2, numeric),
      row(Op::Remainder, "remainder", 2, numeric),
      row(Op::Fmod, "fmod", 2, numeric),
      row(Op::Pow, "pow", 2, numeric),
      row(Op::Atan2, "atan2", 2, floating),
      row(Op::Maximum, "maximum", 2, anyDType),
      row(Op::Minimum, "minimum", 2, anyDType),
      row(Op::Equal, "equal", 2, comparison),
      row(Op::NotEqual, "notEqual", 2, comparison),
      row(Op::Less, "less", 2, comparison),
      row(Op::LessEqual, "lessEqual", 2, comparison),
      row(Op::BitwiseAnd, "bitwiseAnd", 2, bits),
      row(Op::BitwiseOr, "bitwiseOr", 2, bits),
      row(Op::BitwiseXor, "bitwiseXor", 2, bits),
      row(Op::ShiftLeft, "shiftLeft", 2, integer),
      row(Op::ShiftRight, "shiftRight", 2, integer),
      row(Op::Where, "where", 3, whereTypes),
      row(Op::MulAdd, "mulAdd", 3, floating),
  };
  for (const MathFunction& function : kMathFunctions)
    rows.push_back(row(function.op, function.name, 1, floating));
  return rows;
}

}  // namespace lz
