// Shape rules of the ops that cut, join, repeat and pad.
#include "lazulite/ops/movement.hpp"

#include <algorithm>

#include "core/message.hpp"
#include "core/ops/array_rows.hpp"
#include "core/ops/slicing.hpp"
#include "core/shape_math.hpp"

namespace lz {
namespace {

Shape slicedShape(const Attributes& attributes, Shape shape) {
  const std::vector<Progression> selected = resolveSlices(attributes, shape);
  for (size_t axis = 0; axis < shape.size(); ++axis) shape[axis] = selected[axis].count;
  return shape;
}

Types sliceRule(const Signature& in) { return {{in[0].dtype, slicedShape(in.attributes, in[0].shape)}}; }

void requireFitsSlice(const Attributes& attributes, const Shape& whole, const Shape& values) {
  const Shape part = slicedShape(attributes, whole);
  if (!mayEqual(part, values)) fail<ShapeError>("values of shape ", values, " do not fit a slice of ", part);
}

Types sliceGradientRule(const Signature& in) {
  const Shape& whole = in.attributes.ints("shape");
  validateShape(whole, false);
  requireFitsSlice(in.attributes, whole, in[0].shape);
  return {{in[0].dtype, whole}};
}

Types putSliceRule(const Signature& in) {
  requireSameDType(in[0], in[1]);
  requireFitsSlice(in.attributes, in[0].shape, in[1].shape);
  return {in[0]};
}

int64_t paddedSize(int64_t size, int64_t before, int64_t after, PadMode mode) {
  if (size == kFree || before == kUnknown || after == kUnknown) return kFree;
  for (const int64_t amount : {before, after}) {
    if (amount < -kMaxElements || amount > kMaxElements) fail<ShapeError>("cannot pad by ", amount);
  }
  if (size + before + after < 0) {
    fail<ShapeError>("padding by ", before, " and ", after, " crops more than an axis of size ", size,
                     " has");
  }
  const int64_t widest = std::max(before, after);
  if (mode != PadMode::Constant && widest > 0) {
    const int64_t kept = size + std::min<int64_t>(std::min(before, after), 0);
    const int64_t needed = mode == PadMode::Edge ? 1 : mode == PadMode::Wrap ? widest : widest + 1;
    if (kept < needed) {
      fail<ShapeError>("padding by ", widest, " in this mode needs an axis of at least ", needed, ", not ",
                       kept);
    }
  }
  return size + before + after;
}

Types padRule(const Signature& in) {
  const Ints axes = normalizeAxes(in.attributes.ints("axes"), in[0].rank());
  const Ints& before = in.attributes.ints("before");
  const Ints& after = in.attributes.ints("after");
  if (before.size() != axes.size() || after.size() != axes.size()) {
    fail<ShapeError>("there are ", before.size(), " amounts before and ", after.size(), " after, for ",
                     axes.size(), " axes");
  }
  const PadMode mode = choiceOf(in.attributes, "mode", PadMode::Wrap);
  paddingValue(in.attributes, in[0].dtype);
  Type result = in[0];
  for (size_t i = 0; i < axes.size(); ++i) {
    result.shape[axes[i]] = paddedSize(result.shape[axes[i]], before[i], after[i], mode);
  }
  return {result};
}

/// The type of all parts, which may differ only along `freeAxis`.
Type commonType(const Signature& in, int freeAxis) {
  Type common = in[0];
  for (size_t part = 1; part < in.size(); ++part) {
    requireSameDType(in[0], in[part]);
    bool fits = in[part].rank() == common.rank();
    for (int axis = 0; fits && axis < common.rank(); ++axis) {
      fits = axis == freeAxis || mayEqual(common.shape[axis], in[part].shape[axis]);
      if (common.shape[axis] == kFree) common.shape[axis] = in[part].shape[axis];
    }
    if (!fits) {
      fail<ShapeError>("part ", part, " has shape ", in[part].shape, " but part 0 has ", in[0].shape,
                       freeAxis < 0 ? "" : message("; they may differ only along axis ", freeAxis));
    }
  }
  return common;
}

Types concatRule(const Signature& in) {
  const int axis = axisOf(in.attributes, in[0]);
  const Type common = commonType(in, axis);
  int64_t total = 0;
  for (const Type* part : in.inputs) {
    if (part->shape[axis] == kFree) return {withSize(common, axis, kFree)};
    total = std::min(total + part->shape[axis], kMaxElements + 1);
  }
  return {withSize(common, axis, total)};
}

Types stackRule(const Signature& in) {
  Type result = commonType(in, -1);
  const int axis = normalizeAxis(in.attributes.integer("axis"), result.rank() + 1);
  result.shape.insert(result.shape.begin() + axis, static_cast<int64_t>(in.size()));
  return {result};
}

size_t partCount(const Attributes& attributes) {
  const int64_t count = attributes.integer("count");
  if (count < 1 || count > kAnyCount) fail<ShapeError>("cannot make ", count, " parts");
  return static_cast<size_t>(count);
}

Ints equalSizes(size_t count, int64_t total) {
  Ints sizes(count, kFree);
  if (total == kFree) return sizes;
  const int64_t largest = ceilDivide(total, static_cast<int64_t>(count));
  for (int64_t& size : sizes) {
    size = std::min(largest, total);
    total -= size;
  }
  return sizes;
}

Ints completedSizes(Ints sizes, int64_t total) {
  if (sizes.empty()) fail<ShapeError>("there must be at least one size");
  if (std::find(sizes.begin(), sizes.end(), kUnknown) != sizes.end()) {
    sizes.assign(sizes.size(), kFree);
    return sizes;
  }
  const auto open = std::find(sizes.begin(), sizes.end(), -1);
  int64_t left = total == kFree ? kMaxElements : total;
  bool fits = true;
  for (auto size = sizes.begin(); fits && size != sizes.end(); ++size) {
    if (size == open) continue;
    fits = *size >= 0 && *size <= left;
    if (fits) left -= *size;
  }
  if (!fits || (total != kFree && open == sizes.end() && left != 0)) {
    fail<ShapeError>("the sizes ", listText(sizes), " do not add up to the axis, ", Shape{total});
  }
  if (total != kFree && open != sizes.end()) *open = left;
  return sizes;
}

Types splitRule(const Signature& in) {
  const int axis = axisOf(in.attributes, in[0]);
  const int64_t total = in[0].shape[axis];
  Types parts;
  for (const int64_t size : in.attributes.has("count") ? equalSizes(partCount(in.attributes), total)
                                                       : completedSizes(in.attributes.ints("sizes"), total)) {
    parts.push_back(withSize(in[0], axis, size));
  }
  return parts;
}

Types unbindRule(const Signature& in) {
  const int axis = axisOf(in.attributes, in[0]);
  Type part = in[0];
  const int64_t count = part.shape[axis];
  if (count < 1 || count > kAnyCount) {
    fail<ShapeError>("axis ", axis, " of shape ", part.shape, " must be fixed, and from 1 to ", kAnyCount);
  }
  part.shape.erase(part.shape.begin() + axis);
  Types parts(count, part);
  return parts;
}

Types tileRule(const Signature& in) {
  const Ints& repeats = in.attributes.ints("repeats");
  Type result = in[0];
  if (repeats.size() > result.shape.size()) {
    result.shape.insert(result.shape.begin(), repeats.size() - result.shape.size(), 1);
  }
  auto size = result.shape.end() - std::ssize(repeats);
  for (const int64_t times : repeats) {
    if (times < 0 && times != kUnknown) fail<ShapeError>("cannot repeat ", times, " times");
    *size = times == kUnknown ? kFree : elementCount({*size, times});
    ++size;
  }
  return {result};
}

Types rollRule(const Signature& in) {
  axisOf(in.attributes, in[0]);
  in.attributes.integer("shift");
  return {in[0]};
}

Types triangleRule(const Signature& in) {
  in.attributes.integer("diagonal");
  if (in[0].rank() < 2) fail<ShapeError>("the input needs at least two axes, but has shape ", in[0].shape);
  return {in[0]};
}

}  // namespace

Scalar paddingValue(const Attributes& attributes, DType dtype) {
  return isFloating(dtype) ? Scalar(attributes.real("value")) : Scalar(attributes.integer("value"));
}

OpRows movementOps() {
  using enum OpClass;
  constexpr LayoutRule kAnyOrder{.anyAxisOrder = true};
  return {
      {Op::Slice, "slice", Kernel, 1, 1, sliceRule, kAnyOrder},
      {Op::SliceGradient, "sliceGradient", Kernel, 1, 1, sliceGradientRule},
      {Op::PutSlice, "putSlice", Kernel, 2, 2, putSliceRule, kAnyOrder},
      {Op::Pad, "pad", Kernel, 1, 1, padRule, kAnyOrder},
      {Op::Concat, "concat", Kernel, 1, kAnyCount, concatRule, kAnyOrder},
      {Op::Stack, "stack", Composite, 1, kAnyCount, stackRule},
      {Op::Split, "split", Kernel, 1, 1, splitRule, kAnyOrder},
      {Op::Unbind, "unbind", Composite, 1, 1, unbindRule},
      {Op::Tile, "tile", Composite, 1, 1, tileRule},
      {Op::Roll, "roll", Kernel, 1, 1, rollRule, kAnyOrder},
      {Op::Triangle, "triangle", Composite, 1, 1, triangleRule},
  };
}

}  // namespace lz
