// Resizing, one axis after another.
#include <algorithm>

#include "core/message.hpp"
#include "express/ops/network.hpp"
#include "lazulite/ops/elementwise.hpp"
#include "lazulite/ops/movement.hpp"
#include "lazulite/ops/resample.hpp"

namespace lz {
namespace {

// How one axis changes: by the attribute "size" or "scale".
struct AxisChange {
  Attribute amount;
  VARP operand = {};
  bool shrinks = false;
};

VARP resizeAxes(const VARP& x, const std::vector<AxisChange>& changes, const ResizeOptions& options) {
  const int64_t count = std::ssize(changes);
  if (count > x.rank())
    fail<ShapeError>("resize: the input (shape ", declaredType(x).shape, ") lacks ", count, " axes");
  const DType dtype = x.dtype();
  VARP y = cast(x, exactFloat(dtype));
  // The last axis is the slowest to resize, so its turn comes when the tensor is smallest.
  const bool lastAxisLast = count > 0 && changes.back().shrinks;
  for (int64_t turn = 0; turn < count; ++turn) {
    const int64_t i = lastAxisLast ? turn : count - 1 - turn;
    const Attributes attributes{changes[i].amount,
                                {"axis", x.rank() - count + i},
                                {"mode", options.mode},
                                {"coordinates", options.coordinates},
                                {"rounding", options.rounding},
                                {"antialias", options.antialias},
                                {"exclude_outside", options.excludeOutside},
                                {"cubic_coefficient", options.cubicCoefficient}};
    y = apply(Op::Resize, changes[i].operand ? VARPS{y, changes[i].operand} : VARPS{y}, attributes);
  }
  if (!isFloating(dtype) && options.mode != Interpolation::Nearest) {
    // A cubic overshoots, which must not wrap around.
    const int64_t range = dtype == DType::Bool ? 2 : int64_t{1} << (8 * std::min<size_t>(byteSize(dtype), 4));
    const int64_t least = isInteger(dtype) && !isUnsigned(dtype) ? -range / 2 : 0;
    y = clip(round(y), least, least + range - 1);
  }
  return cast(y, dtype);
}

Gradients resizeGradient(const Expr& node, const VARP& dy) {
  const int64_t size = node.input(0).size(node.attributes().integer("axis"));
  return {apply(Op::ResizeGradient, {dy}, node.attributes().with({"input_size", size}))};
}

Gradients resizeGradientGradient(const Expr& node, const VARP& dx) {
  return {apply(Op::Resize, {dx}, node.attributes())};
}

}  // namespace

VARP resize(const VARP& x, const Ints& size, const ResizeOptions& options) {
  const Shape& shape = declaredType(x).shape;
  std::vector<AxisChange> changes;
  for (const int64_t each : size)
    changes.push_back({{"size", each}, {}, !shape.empty() && each < shape.back()});
  return resizeAxes(x, changes, options);
}

VARP resizeTo(const VARP& x, const VARP& size, const ResizeOptions& options) {
  const Type& type = declaredType(size);
  if (!isInteger(type.dtype) || type.rank() != 1 || type.shape[0] == kFree || type.shape[0] > kMaxRank) {
    fail<ShapeError>("resize: the sizes must be a vector of integers, one for each resized axis, but are ",
                     type);
  }
  std::vector<AxisChange> changes;
  for (int64_t i = 0; i < type.shape[0]; ++i) {
    changes.push_back({{"size", FromOperand{1}}, cast(select(size, 0, i), DType::Int64)});
  }
  return resizeAxes(x, changes, options);
}

VARP resizeBy(const VARP& x, const std::vector<double>& scales, const ResizeOptions& options) {
  std::vector<AxisChange> changes;
  for (const double scale : scales) changes.push_back({{"scale", scale}, {}, scale < 1});
  return resizeAxes(x, changes, options);
}

RuleRows resizeRules() {
  return {{Op::Resize, resizeGradient}, {Op::ResizeGradient, resizeGradientGradient}};
}

}  // namespace lz
