// Resizing, one axis after another.
#include "express/ops/resize.hpp"

#include <algorithm>
#include "lazulite/ops/indexing.hpp"
#include "lazulite/ops/reshape.hpp"

#include "core/message.hpp"
#include "express/ops/network.hpp"
#include "lazulite/ops/elementwise.hpp"
#include "lazulite/ops/movement.hpp"
#include "lazulite/ops/resample.hpp"

namespace lz {
namespace {

VARP resizeAxis(const VARP& x, const AxisChange& change, int64_t axis, const ResizeOptions& options) {
  Attributes attributes{{"axis", axis},
                        {"mode", options.mode},
                        {"coordinates", options.coordinates},
                        {"rounding", options.rounding},
                        {"antialias", options.antialias},
                        {"exclude_outside", options.excludeOutside},
                        {"cubic_coefficient", options.cubicCoefficient}};
  for (const Attribute& own : change.attributes) attributes = attributes.with(own);
  VARPS operands = change.operands;
  operands.insert(operands.begin(), x);
  return lz::apply(Op::Resize, operands, attributes);
}

/// No float holds every 64-bit integer, so their positions are resized instead.
VARP nearestIntegers(VARP x, const std::vector<AxisChange>& changes, const ResizeOptions& options) {
  for (const AxisChange& change : changes) {
    const VARP positions = apply(Op::Iota, {select(shapeOf(x), 0, change.axis)}, {{"count", FromOperand{0}}});
    x = take(x, cast(resizeAxis(cast(positions, DType::Float64), change, 0, options), DType::Int64),
             change.axis);
  }
  return x;
}

int64_t firstOfLastAxes(const VARP& x, int64_t count) {
  if (count > x.rank())
    fail<ShapeError>("resize: the input (shape ", declaredType(x).shape, ") lacks ", count, " axes");
  return x.rank() - count;
}

Gradients resizeGradient(const Expr& node, const VARP& dy) {
  const int64_t size = node.input(0).size(node.attributes().integer("axis"));
  return {apply(Op::ResizeGradient, {dy}, node.attributes().with({"input_size", size}))};
}

Gradients resizeGradientGradient(const Expr& node, const VARP& dx) {
  return {apply(Op::Resize, {dx}, node.attributes())};
}

}  // namespace

VARP resizeAxes(const VARP& x, const std::vector<AxisChange>& changes, const ResizeOptions& options) {
  const DType dtype = x.dtype();
  if (!isFloating(exactFloat(dtype)) && options.mode == Interpolation::Nearest) {
    return nearestIntegers(x, changes, options);
  }
  VARP y = cast(x, exactFloat(dtype));
  // The last axis is the slowest to resize, so its turn comes when the tensor is smallest.
  const int64_t count = std::ssize(changes);
  const bool lastAxisLast = count > 0 && changes.back().shrinks;
  for (int64_t turn = 0; turn < count; ++turn) {
    const AxisChange& change = changes[lastAxisLast ? turn : count - 1 - turn];
    y = resizeAxis(y, change, change.axis, options);
  }
  if (!isFloating(dtype) && options.mode != Interpolation::Nearest) {
    // A cubic overshoots, which must not wrap around.
    const int64_t range = dtype == DType::Bool ? 2 : int64_t{1} << (8 * std::min<size_t>(byteSize(dtype), 4));
    const int64_t least = isInteger(dtype) && !isUnsigned(dtype) ? -range / 2 : 0;
    y = clip(round(y), least, least + range - 1);
  }
  return cast(y, dtype);
}

VARP resize(const VARP& x, const Ints& size, const ResizeOptions& options) {
  const Shape& shape = declaredType(x).shape;
  std::vector<AxisChange> changes;
  int64_t axis = firstOfLastAxes(x, std::ssize(size));
  // A traced module must resize its axes in one order at every size.
  const int64_t width =
      x.kind() == Kind::Input || x.kind() == Kind::Formula || shape.empty() ? 0 : shape.back();
  for (const int64_t each : size) changes.push_back({axis++, {{"size", each}}, {}, each < width});
  return resizeAxes(x, changes, options);
}

VARP resizeTo(const VARP& x, const VARP& size, const ResizeOptions& options) {
  const Type& type = declaredType(size);
  if (!isInteger(type.dtype) || type.rank() != 1 || type.shape[0] == kFree || type.shape[0] > kMaxRank) {
    fail<ShapeError>("resize: the sizes must be a vector of integers, one for each resized axis, but are ",
                     type);
  }
  std::vector<AxisChange> changes;
  const int64_t first = firstOfLastAxes(x, type.shape[0]);
  for (int64_t i = 0; i < type.shape[0]; ++i) {
    changes.push_back({first + i, {{"size", FromOperand{1}}}, {cast(select(size, 0, i), DType::Int64)}});
  }
  return resizeAxes(x, changes, options);
}

VARP resizeBy(const VARP& x, const std::vector<double>& scales, const ResizeOptions& options) {
  std::vector<AxisChange> changes;
  int64_t axis = firstOfLastAxes(x, std::ssize(scales));
  for (const double scale : scales) changes.push_back({axis++, {{"scale", scale}}, {}, scale < 1});
  return resizeAxes(x, changes, options);
}

RuleRows resizeRules() {
  return {{Op::Resize, resizeGradient}, {Op::ResizeGradient, resizeGradientGradient}};
}

}  // namespace lz
