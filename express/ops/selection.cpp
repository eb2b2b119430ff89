// Comparisons, and the ops that choose by them: where, clip and the ReLUs.
#include <limits>

#include "express/op_rules.hpp"
#include "express/ops/operands.hpp"

namespace lz {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

VARP compare(Op op, const Operand& a, const Operand& b) {
  DType dtype = commonDType(a, b);
  // A number outside a narrow integer's range would wrap.
  if (isInteger(dtype) && byteSize(dtype) < 8 && (!a.variable() || !b.variable())) dtype = DType::Int64;
  return apply(op, {asVariable(a, dtype), asVariable(b, dtype)});
}

Attributes bounds(double low, double high, bool closed) {
  return {{"low", low}, {"high", high}, {"closed", closed}};
}

Gradients whereGradient(const Expr& node, const VARP& dy) {
  return {VARP(), where(node.input(0), dy, 0), where(node.input(0), 0, dy)};
}

Gradients clampGradient(const Expr& node, const VARP& dy) {
  const Attributes& limits = node.attributes();
  if (limits.flag("closed")) return {where(equal(node.input(0), node.output()), dy, 0)};
  return {apply(Op::Gate, {dy, node.output()}, limits)};
}

Gradients gateGradient(const Expr& node, const VARP& dy) {
  return {apply(Op::Gate, {dy, node.input(1)}, node.attributes())};
}

}  // namespace

VARP equal(const Operand& a, const Operand& b) { return compare(Op::Equal, a, b); }
VARP notEqual(const Operand& a, const Operand& b) { return compare(Op::NotEqual, a, b); }
VARP less(const Operand& a, const Operand& b) { return compare(Op::Less, a, b); }
VARP lessEqual(const Operand& a, const Operand& b) { return compare(Op::LessEqual, a, b); }
VARP greater(const Operand& a, const Operand& b) { return compare(Op::Less, b, a); }
VARP greaterEqual(const Operand& a, const Operand& b) { return compare(Op::LessEqual, b, a); }
VARP isNan(const VARP& x) { return notEqual(x, x); }
VARP isInf(const VARP& x) { return equal(abs(toFloating(x)), kInfinity); }
VARP isFinite(const VARP& x) { return abs(toFloating(x)) < kInfinity; }

VARP where(const VARP& condition, const Operand& a, const Operand& b) {
  const DType dtype = commonDType(a, b);
  return apply(Op::Where, {condition, asVariable(a, dtype), asVariable(b, dtype)});
}

VARP clip(const VARP& x, const std::optional<Operand>& low, const std::optional<Operand>& high) {
  if (isFloating(x.dtype()) && !(low && low->variable()) && !(high && high->variable())) {
    const double from = low ? low->number().real() : -kInfinity;
    const double to = high ? high->number().real() : kInfinity;
    if (from <= to) return apply(Op::Clamp, {x}, bounds(from, to, true));
  }
  const auto limited = [](const VARP& value, const VARP& outside, const Operand& bound) {
    return where(logicalOr(outside, notEqual(bound, bound)), bound, value);
  };
  const VARP raised = low ? limited(x, x < *low, *low) : x;
  return high ? limited(raised, raised > *high, *high) : raised;
}

VARP hardtanh(const VARP& x, double low, double high) {
  const auto whole = [](double bound) { return Tensor::scalar(bound, DType::Int64).item<int64_t>(); };
  if (!isFloating(x.dtype())) return clip(x, whole(low), whole(high));
  return apply(Op::Clamp, {x}, bounds(low, high, false));
}

VARP relu(const VARP& x) {
  static const Attributes kPositive = bounds(0, kInfinity, false);
  return isFloating(x.dtype()) ? apply(Op::Clamp, {x}, kPositive) : maximum(x, 0);
}

VARP relu6(const VARP& x) { return hardtanh(x, 0, 6); }

RuleRows selectionRules() {
  return {{Op::Where, whereGradient}, {Op::Clamp, clampGradient}, {Op::Gate, gateGradient}};
}

}  // namespace lz
