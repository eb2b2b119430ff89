// Arg-reductions, sorting and running sums and products, with their gradients.
#include "lazulite/ops/ordering.hpp"

#include "express/ops/array_rules.hpp"
#include "lazulite/ops/indexing.hpp"
#include "lazulite/ops/movement.hpp"
#include "lazulite/ops/reshape.hpp"

namespace lz {
namespace {

VARP argExtreme(const VARP& x, std::optional<int64_t> axis, bool keepDims, bool smallest) {
  if (axis)
    return apply(Op::ArgMax, {widen(x)}, {{"axis", *axis}, {"keep_dims", keepDims}, {"smallest", smallest}});
  const VARP flat = argExtreme(flatten(x), 0, false, smallest);
  return keepDims ? reshape(flat, Shape(rankOf(x), 1)) : flat;
}

ValuesAndIndices withValues(const VARP& x, int64_t axis, const VARP& indices) {
  return {gather(x, axis, indices), indices};
}

ValuesAndIndices extremeAlong(const VARP& x, int64_t axis, bool keepDims, bool smallest) {
  ValuesAndIndices found = withValues(x, axis, argExtreme(x, axis, true, smallest));
  if (keepDims) return found;
  return {squeeze(found.values, {axis}), squeeze(found.indices, {axis})};
}

/// Moves every element one place along the scan, and puts `first` in the place that is left.
VARP delayed(const VARP& x, int64_t axis, bool reverse, Scalar first) {
  Ints before(rankOf(x) - axisFor("cumulative", x, axis), 0);
  Ints after = before;
  before[0] = reverse ? -1 : 1;
  after[0] = -before[0];
  return pad(x, before, after, PadMode::Constant, first);
}

VARP cumulative(const VARP& x, int64_t axis, const CumulativeOptions& options, bool product) {
  VARP y =
      apply(Op::Cumulative, {widen(x)}, {{"axis", axis}, {"product", product}, {"reverse", options.reverse}});
  if (options.exclusive) y = delayed(y, axis, options.reverse, product ? 1 : 0);
  return cast(y, isFloating(x.dtype()) ? x.dtype() : DType::Int64);
}

/// For y[i] = a[i] * y[i - 1] + b[i], the gradients by `a` and `b`. `start` stands for y[-1].
/// The gradient of a linear scan is one too, so nothing is divided and zeros need no care.
Gradients recurrenceGradient(const Expr& node, const VARP& dy, Scalar start) {
  const int64_t axis = node.attributes().integer("axis");
  const bool reverse = node.attributes().flag("reverse");
  const VARP total = apply(Op::LinearScan, {delayed(node.input(0), axis, !reverse, 0), dy},
                           {{"axis", axis}, {"reverse", !reverse}});
  return {total * delayed(node.output(), axis, reverse, start), total};
}

Gradients linearScanGradient(const Expr& node, const VARP& dy) { return recurrenceGradient(node, dy, 0); }

Gradients cumulativeGradient(const Expr& node, const VARP& dy) {
  const Attributes& attributes = node.attributes();
  if (attributes.flag("product")) return {recurrenceGradient(node, dy, 1)[0]};
  return {cumsum(dy, attributes.integer("axis"), {.reverse = !attributes.flag("reverse")})};
}

}  // namespace

VARP argmax(const VARP& x, std::optional<int64_t> axis, bool keepDims) {
  return argExtreme(x, axis, keepDims, false);
}

VARP argmin(const VARP& x, std::optional<int64_t> axis, bool keepDims) {
  return argExtreme(x, axis, keepDims, true);
}

ValuesAndIndices maxAlong(const VARP& x, int64_t axis, bool keepDims) {
  return extremeAlong(x, axis, keepDims, false);
}

ValuesAndIndices minAlong(const VARP& x, int64_t axis, bool keepDims) {
  return extremeAlong(x, axis, keepDims, true);
}

VARP argsort(const VARP& x, int64_t axis, bool descending) {
  return apply(Op::ArgSort, {widen(x)}, {{"axis", axis}, {"descending", descending}});
}

ValuesAndIndices sort(const VARP& x, int64_t axis, bool descending) {
  return withValues(x, axis, argsort(x, axis, descending));
}

ValuesAndIndices topk(const VARP& x, int64_t k, int64_t axis, bool largest) {
  return withValues(x, axis,
                    apply(Op::ArgSort, {widen(x)}, {{"axis", axis}, {"descending", largest}, {"k", k}}));
}

ValuesAndIndices topkBy(const VARP& x, const VARP& k, int64_t axis, bool largest) {
  return withValues(x, axis,
                    apply(Op::ArgSort, {widen(x), reshape(asIndices(k), {})},
                          {{"axis", axis}, {"descending", largest}, {"k", FromOperand{1}}}));
}

VARP cumsum(const VARP& x, int64_t axis, const CumulativeOptions& options) {
  return cumulative(x, axis, options, false);
}

VARP cumprod(const VARP& x, int64_t axis, const CumulativeOptions& options) {
  return cumulative(x, axis, options, true);
}

RuleRows orderingRules() {
  return {{Op::Cumulative, cumulativeGradient}, {Op::LinearScan, linearScanGradient}};
}

}  // namespace lz
