// Reductions and softmaxes, with their gradients.
#include "lazulite/ops/reduction.hpp"

#include <cmath>

#include "core/ops/reduction.hpp"
#include "express/op_rules.hpp"
#include "express/ops/operands.hpp"
#include "lazulite/grad.hpp"
#include "lazulite/ops/reshape.hpp"

namespace lz {
namespace {

Attributes along(const Ints& axes, bool keepDims) { return {{"axes", axes}, {"keep_dims", keepDims}}; }

VARP accumulable(const VARP& x) {
  return isFloating(x.dtype()) || x.dtype() == DType::UInt64 ? x : cast(x, DType::Int64);
}

/// The gradient that arrives, with size 1 on the reduced axes.
VARP kept(const Expr& node, const VARP& dy) {
  return reshape(dy, keptShape(node.attributes(), node.input(0).shape()));
}

double reducedCount(const VARP& x, const Attributes& attributes) {
  int64_t count = 1;
  for (const int64_t axis : reducedAxes(attributes, x.rank())) count *= x.size(axis);
  return static_cast<double>(count);
}

Gradients sumGradient(const Expr& node, const VARP& dy) {
  return {expand(kept(node, dy), node.input(0).shape())};
}

// Dividing the product by each factor would fail at a zero.
Gradients prodGradient(const Expr& node, const VARP& dy) {
  const Ints& axes = node.attributes().ints("axes");
  const VARP x = node.input(0);
  const VARP isZero = equal(x, 0);
  const VARP nonzero = where(isZero, 1, x);
  const VARP zeroCount = sum(cast(isZero, x.dtype()), axes, true) - cast(isZero, x.dtype());
  const VARP otherZero = sum(where(isZero, x, 0), axes, true) - where(isZero, x, 0);
  const VARP zeroFactor = where(equal(zeroCount, 0), 1, where(equal(zeroCount, 1), otherZero, 0));
  return {kept(node, dy) * prod(nonzero, axes, true) / nonzero * zeroFactor};
}

// The extreme is taken again: a result kept from another plan may have been rounded differently.
template <auto Extreme>
Gradients extremeGradient(const Expr& node, const VARP& dy) {
  const VARP x = node.input(0);
  const VARP extreme = Extreme(x, node.attributes().ints("axes"), node.attributes().flag("keep_dims"));
  const VARP chosen = cast(equal(x, kept(node, extreme)), x.dtype());
  return {chosen * (kept(node, dy) / sum(chosen, node.attributes().ints("axes"), true))};
}

VARPS decomposeMean(const VARPS& in, const Attributes& attributes) {
  return {
      cast(apply(Op::Sum, {widened(in[0])}, attributes) / reducedCount(in[0], attributes), in[0].dtype())};
}

Gradients meanGradient(const Expr& node, const VARP& dy) {
  return sumGradient(node, dy / reducedCount(node.input(0), node.attributes()));
}

VARP centered(const VARP& x, const Attributes& attributes) {
  const VARP wide = widened(x);
  return wide - mean(wide, attributes.ints("axes"), true);
}

double degreesOfFreedom(const VARP& x, const Attributes& attributes) {
  return std::max(reducedCount(x, attributes) - attributes.real("correction"), 0.0);
}

VARPS decomposeVariance(const VARPS& in, const Attributes& attributes) {
  const VARP squares =
      sum(square(centered(in[0], attributes)), attributes.ints("axes"), attributes.flag("keep_dims"));
  return {cast(squares / degreesOfFreedom(in[0], attributes), in[0].dtype())};
}

Gradients varianceGradient(const Expr& node, const VARP& dy) {
  const VARP x = node.input(0);
  const VARP factor = kept(node, dy) * (2 / degreesOfFreedom(x, node.attributes()));
  return {centered(x, node.attributes()) * factor};
}

/// Less its largest value, so that no exponential overflows.
VARP shifted(const VARP& x, const Ints& axis) {
  const VARP wide = widened(x);
  return wide - amax(wide, axis, true);
}

VARPS decomposeSoftmax(const VARPS& in, const Attributes& attributes) {
  const Ints axis = {attributes.integer("axis")};
  const VARP powers = exp(shifted(in[0], axis));
  return {cast(powers * reciprocal(sum(powers, axis, true)), in[0].dtype())};
}

Gradients softmaxGradient(const Expr& node, const VARP& dy) {
  const VARP y = node.output();
  return {y * (dy - sum(dy * y, {node.attributes().integer("axis")}, true))};
}

VARPS decomposeLogSoftmax(const VARPS& in, const Attributes& attributes) {
  const Ints axis = {attributes.integer("axis")};
  const VARP x = shifted(in[0], axis);
  return {cast(x - log(sum(exp(x), axis, true)), in[0].dtype())};
}

Gradients logSoftmaxGradient(const Expr& node, const VARP& dy) {
  const VARP total = sum(dy, {node.attributes().integer("axis")}, true);
  return {dy - exp(node.output()) * total};
}

/// A root whose gradient at 0 is 0 instead of infinite, as a norm's is.
VARP rootOf(const VARP& x, double degree) {
  const VARP isZero = equal(x, 0);
  return where(isZero, 0, pow(where(isZero, 1, x), 1 / degree));
}

}  // namespace

VARP sum(const VARP& x, const Ints& axes, bool keepDims) {
  return apply(Op::Sum, {accumulable(x)}, along(axes, keepDims));
}
VARP prod(const VARP& x, const Ints& axes, bool keepDims) {
  return apply(Op::Prod, {accumulable(x)}, along(axes, keepDims));
}
VARP mean(const VARP& x, const Ints& axes, bool keepDims) {
  return apply(Op::Mean, {toFloating(x)}, along(axes, keepDims));
}
VARP amax(const VARP& x, const Ints& axes, bool keepDims) {
  return apply(Op::Max, {x}, along(axes, keepDims));
}
VARP amin(const VARP& x, const Ints& axes, bool keepDims) {
  return apply(Op::Min, {x}, along(axes, keepDims));
}
VARP all(const VARP& x, const Ints& axes, bool keepDims) {
  return amin(cast(x, DType::Bool), axes, keepDims);
}
VARP any(const VARP& x, const Ints& axes, bool keepDims) {
  return amax(cast(x, DType::Bool), axes, keepDims);
}

VARP variance(const VARP& x, const Ints& axes, bool keepDims, double correction) {
  return apply(Op::Variance, {toFloating(x)}, along(axes, keepDims).with({"correction", correction}));
}

VARP standardDeviation(const VARP& x, const Ints& axes, bool keepDims, double correction) {
  return rootOf(variance(x, axes, keepDims, correction), 2);
}

VARP logSumExp(const VARP& x, const Ints& axes, bool keepDims) {
  const VARP wide = widened(x);
  const VARP largest = amax(stopGradient(wide), axes, true);
  const VARP shift = where(isInf(largest), 0, largest);
  const VARP result = log(sum(exp(wide - shift), axes, true)) + shift;
  return cast(keepDims ? result : sum(result, axes), isFloating(x.dtype()) ? x.dtype() : DType::Float32);
}

VARP vectorNorm(const VARP& x, double p, const Ints& axes, bool keepDims) {
  const VARP wide = widened(x);
  VARP norm;
  if (std::isinf(p)) {
    norm = (p > 0 ? amax : amin)(abs(wide), axes, keepDims);
  } else if (p == 0 || p == 1) {
    norm = sum(p == 0 ? cast(notEqual(wide, 0), wide.dtype()) : abs(wide), axes, keepDims);
  } else if (p < 0) {
    norm = pow(sum(pow(abs(wide), p), axes, keepDims), 1 / p);
  } else {
    norm = rootOf(sum(p == 2 ? square(wide) : rootOf(abs(wide), 1 / p), axes, keepDims), p);
  }
  return cast(norm, isFloating(x.dtype()) ? x.dtype() : DType::Float32);
}

VARP softmax(const VARP& x, int64_t axis) { return apply(Op::Softmax, {x}, {{"axis", axis}}); }
VARP logSoftmax(const VARP& x, int64_t axis) { return apply(Op::LogSoftmax, {x}, {{"axis", axis}}); }

VARP sumToShape(const VARP& x, const Shape& shape) {
  const Shape& own = declaredType(x).shape;
  if (own == shape) return x;
  const int64_t extra = std::ssize(own) - std::ssize(shape);
  Ints axes;
  for (int64_t axis = 0; axis < std::ssize(own); ++axis) {
    if (own[axis] != 1 && (axis < extra || shape[axis - extra] == 1)) axes.push_back(axis);
  }
  return reshape(axes.empty() ? x : sum(x, axes, true), shape);
}

RuleRows reductionRules() {
  return {
      {Op::Sum, sumGradient},
      {Op::Prod, prodGradient},
      {Op::Max, extremeGradient<amax>},
      {Op::Min, extremeGradient<amin>},
      {Op::Mean, meanGradient, decomposeMean},
      {Op::Variance, varianceGradient, decomposeVariance},
      {Op::Softmax, softmaxGradient, decomposeSoftmax},
      {Op::LogSoftmax, logSoftmaxGradient, decomposeLogSoftmax},
  };
}

}  // namespace lz
