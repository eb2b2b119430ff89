// Arithmetic and bitwise ops of two operands, with their gradients.
#include "express/op_rules.hpp"
#include "express/ops/operands.hpp"
#include "lazulite/ops/creation.hpp"

namespace lz {
namespace {

VARP inDType(Op op, const Operand& a, const Operand& b, DType dtype) {
  // A number would overflow or lose digits in 16 bits, so only the result is rounded.
  const bool widens = isFloating(dtype) && byteSize(dtype) == 2 && (!a.variable() || !b.variable());
  VARPS operands(2);
  operands[0] = asVariable(a, widens ? DType::Float32 : dtype);
  operands[1] = asVariable(b, widens ? DType::Float32 : dtype);
  return widens ? cast(lz::apply(op, operands), dtype) : lz::apply(op, operands);
}

VARP promoted(Op op, const Operand& a, const Operand& b) { return inDType(op, a, b, commonDType(a, b)); }

VARP floating(Op op, const Operand& a, const Operand& b) {
  const DType dtype = commonDType(a, b);
  return inDType(op, a, b, isFloating(dtype) ? dtype : DType::Float32);
}

Gradients addGradient(const Expr& /*node*/, const VARP& dy) { return {dy, dy}; }

Gradients subtractGradient(const Expr& node, const VARP& dy) {
  return {dy, -sumToShape(dy, node.input(1).shape())};
}

Gradients multiplyGradient(const Expr& node, const VARP& dy) {
  return {dy * node.input(1), dy * node.input(0)};
}

Gradients divideGradient(const Expr& node, const VARP& dy) {
  const VARP scaled = dy / node.input(1);
  return {scaled, -sumToShape(scaled * node.output(), node.input(1).shape())};
}

Gradients remainderGradient(const Expr& node, const VARP& dy) {
  return {dy, -dy * floorDivide(node.input(0), node.input(1))};
}

Gradients fmodGradient(const Expr& node, const VARP& dy) {
  return {dy, -dy * truncDivide(node.input(0), node.input(1))};
}

// The substitutions keep 0 * infinity out of the gradients of x^0 and 0^y.
Gradients powGradient(const Expr& node, const VARP& dy) {
  const VARP base = node.input(0);
  const VARP exponent = node.input(1);
  const VARP lowered = where(equal(exponent, 0), 1, exponent - 1);
  const VARP safeBase = where(logicalAnd(equal(base, 0), exponent >= 0), 1, base);
  return {dy * (exponent * pow(base, lowered)), dy * (node.output() * log(safeBase))};
}

Gradients atan2Gradient(const Expr& node, const VARP& dy) {
  const VARP y = node.input(0);
  const VARP x = node.input(1);
  const VARP squared = x * x + y * y;
  const VARP scaled = dy / where(equal(squared, 0), 1, squared);
  return {scaled * x, -scaled * y};
}

/// `Loses(a, b)` says where the first operand is not chosen. A tie splits the gradient.
template <auto Loses>
Gradients choiceGradient(const Expr& node, const VARP& dy) {
  const VARP a = node.input(0);
  const VARP b = node.input(1);
  const VARP share = where(equal(a, b), dy * 0.5, dy);
  return {where(Loses(a, b), 0, share), where(Loses(b, a), 0, share)};
}

}  // namespace

VARP add(const Operand& a, const Operand& b) { return promoted(Op::Add, a, b); }
VARP subtract(const Operand& a, const Operand& b) { return promoted(Op::Subtract, a, b); }
VARP multiply(const Operand& a, const Operand& b) { return promoted(Op::Multiply, a, b); }
VARP divide(const Operand& a, const Operand& b) { return floating(Op::Divide, a, b); }
VARP floorDivide(const Operand& a, const Operand& b) { return promoted(Op::FloorDivide, a, b); }
VARP truncDivide(const Operand& a, const Operand& b) { return trunc(promoted(Op::Divide, a, b)); }
VARP remainder(const Operand& a, const Operand& b) { return promoted(Op::Remainder, a, b); }
VARP fmod(const Operand& a, const Operand& b) { return promoted(Op::Fmod, a, b); }
VARP atan2(const Operand& y, const Operand& x) { return floating(Op::Atan2, y, x); }
VARP maximum(const Operand& a, const Operand& b) { return promoted(Op::Maximum, a, b); }
VARP minimum(const Operand& a, const Operand& b) { return promoted(Op::Minimum, a, b); }

VARP pow(const Operand& base, const Operand& exponent) {
  if (base.variable() && !exponent.variable() && commonDType(base, exponent) == base.variable()->dtype()) {
    const VARP& x = *base.variable();
    const double power = exponent.number().real();
    if (power == 2) return x * x;
    if (power == 3) return x * x * x;
    if (power == 0.5) return sqrt(x);
    if (power == -0.5) return rsqrt(x);
    if (power == -1 && isFloating(x.dtype())) return 1 / x;
  }
  return promoted(Op::Pow, base, exponent);
}

VARP bitwiseNot(const VARP& x) { return x.dtype() == DType::Bool ? bitwiseXor(x, true) : bitwiseXor(x, -1); }
VARP bitwiseAnd(const Operand& a, const Operand& b) { return promoted(Op::BitwiseAnd, a, b); }
VARP bitwiseOr(const Operand& a, const Operand& b) { return promoted(Op::BitwiseOr, a, b); }
VARP bitwiseXor(const Operand& a, const Operand& b) { return promoted(Op::BitwiseXor, a, b); }
VARP shiftLeft(const Operand& a, const Operand& b) { return promoted(Op::ShiftLeft, a, b); }
VARP shiftRight(const Operand& a, const Operand& b) { return promoted(Op::ShiftRight, a, b); }

VARP logicalNot(const VARP& x) { return bitwiseNot(cast(x, DType::Bool)); }
VARP logicalAnd(const Operand& a, const Operand& b) { return inDType(Op::BitwiseAnd, a, b, DType::Bool); }
VARP logicalOr(const Operand& a, const Operand& b) { return inDType(Op::BitwiseOr, a, b, DType::Bool); }
VARP logicalXor(const Operand& a, const Operand& b) { return inDType(Op::BitwiseXor, a, b, DType::Bool); }

RuleRows binaryRules() {
  return {
      {Op::Add, addGradient},
      {Op::Subtract, subtractGradient},
      {Op::Multiply, multiplyGradient},
      {Op::MulAdd, nullptr,
       [](const VARPS& in, const Attributes&) -> VARPS { return {in[0] * in[1] + in[2]}; }},
      {Op::Divide, divideGradient},
      {Op::FloorDivide, zeroGradient},
      {Op::Remainder, remainderGradient},
      {Op::Fmod, fmodGradient},
      {Op::Pow, powGradient},
      {Op::Atan2, atan2Gradient},
      {Op::Maximum, choiceGradient<less>},
      {Op::Minimum, choiceGradient<greater>},
  };
}

}  // namespace lz
