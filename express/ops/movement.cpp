// Slices, joins, repeats and padding, with their gradients.
#include "lazulite/ops/movement.hpp"

#include <algorithm>

#include "core/message.hpp"
#include "core/ops/array_rows.hpp"
#include "core/ops/slicing.hpp"
#include "core/shape_math.hpp"
#include "express/ops/array_rules.hpp"
#include "lazulite/ops/creation.hpp"
#include "lazulite/ops/indexing.hpp"
#include "lazulite/ops/reshape.hpp"

namespace lz {
namespace {

int lengthOf(std::string_view op, const VARP& vector) {
  const Shape& shape = declaredType(vector).shape;
  if (shape.size() != 1 || shape[0] < 0 || shape[0] > kMaxRank) {
    fail<ShapeError>(op, ": expected a vector with one entry for each axis, not shape ", shape);
  }
  return static_cast<int>(shape[0]);
}

Attributes sliceAttributes(AttributeValue starts, AttributeValue stops, int count, const Ints& axes,
                           const Ints& steps) {
  return {{"starts", std::move(starts)},
          {"stops", std::move(stops)},
          {"axes", axes.empty() ? allAxes(count) : axes},
          {"steps", steps.empty() ? Ints(count, 1) : steps}};
}

Gradients sliceGradient(const Expr& node, const VARP& dy) {
  const Shape whole = node.input(0).shape();
  const Ints& steps = node.attributes().ints("steps");
  const bool keepsAll = dy.count() == elementCount(whole);
  if (keepsAll &&
      std::all_of(steps.begin(), steps.end(), [](int64_t step) { return step == 1 || step == -1; })) {
    // A flip undoes itself, and needs no zeros.
    return {apply(Op::Slice, {dy}, node.attributes())};
  }
  return {apply(Op::SliceGradient, {dy}, node.attributes().with({"shape", whole}))};
}

Gradients sliceGradientGradient(const Expr& node, const VARP& dy) {
  return {apply(Op::Slice, {dy}, node.attributes())};
}

Gradients putSliceGradient(const Expr& node, const VARP& dy) {
  return {apply(Op::PutSlice, {dy, zerosLike(node.input(1))}, node.attributes()),
          apply(Op::Slice, {dy}, node.attributes())};
}

VARPS promoted(std::string_view op, VARPS parts) {
  if (parts.empty()) fail(op, ": there must be at least one part");
  DType dtype = parts[0].dtype();
  for (const VARP& part : parts) dtype = promote(dtype, part.dtype());
  for (VARP& part : parts) part = cast(part, dtype);
  return parts;
}

int64_t axisAttribute(const Expr& node) { return node.attributes().integer("axis"); }

Gradients concatGradient(const Expr& node, const VARP& dy) {
  Ints sizes;
  for (const VARP& part : node.inputs()) sizes.push_back(part.size(axisAttribute(node)));
  return split(dy, sizes, axisAttribute(node));
}

VARPS decomposeStack(const VARPS& inputs, const Attributes& attributes) {
  const int64_t axis = attributes.integer("axis");
  VARPS parts;
  for (const VARP& part : inputs) parts.push_back(unsqueeze(part, {axis}));
  return {concat(parts, axis)};
}

Gradients stackGradient(const Expr& node, const VARP& dy) { return unbind(dy, axisAttribute(node)); }

VARPS zerosWhereMissing(const Expr& node, VARPS dys) {
  for (int part = 0; part < node.outputCount(); ++part) {
    if (!dys[part]) dys[part] = zerosLike(node.output(part));
  }
  return dys;
}

Gradients splitGradient(const Expr& node, const VARPS& dys) {
  return {concat(zerosWhereMissing(node, dys), axisAttribute(node))};
}

VARPS decomposeUnbind(const VARPS& inputs, const Attributes& attributes) {
  const int64_t axis = attributes.integer("axis");
  VARPS parts = split(inputs[0], Ints(inputs[0].size(axis), 1), axis);
  for (VARP& part : parts) part = squeeze(part, {axis});
  return parts;
}

Gradients unbindGradient(const Expr& node, const VARPS& dys) {
  return {stack(zerosWhereMissing(node, dys), axisAttribute(node))};
}

/// Broadcasts along a new axis before each repeated one.
VARPS decomposeTile(const VARPS& inputs, const Attributes& attributes) {
  Shape shape = inputs[0].shape();
  Ints repeats = attributes.ints("repeats");
  const size_t rank = std::max(shape.size(), repeats.size());
  shape.insert(shape.begin(), rank - shape.size(), 1);
  repeats.insert(repeats.begin(), rank - repeats.size(), 1);
  Shape spaced;
  Shape repeated;
  for (size_t axis = 0; axis < rank; ++axis) {
    if (repeats[axis] != 1) {
      spaced.push_back(1);
      repeated.push_back(repeats[axis]);
    }
    if (shape[axis] != 1) {
      spaced.push_back(shape[axis]);
      repeated.push_back(shape[axis]);
    }
    shape[axis] *= repeats[axis];
  }
  return {reshape(expand(reshape(inputs[0], spaced), repeated), shape)};
}

Attributes padAttributes(const VARP& x, AttributeValue before, AttributeValue after, int count, PadMode mode,
                         Scalar value) {
  if (count > rankOf(x))
    fail<ShapeError>("pad: there are amounts for ", count, " axes of shape ", declaredType(x).shape);
  Ints axes = allAxes(rankOf(x));
  axes.erase(axes.begin(), axes.end() - count);
  const int64_t integer =
      isFloating(value.dtype()) ? Tensor::scalar(value, DType::Int64).item<int64_t>() : value.integer();
  return {{"axes", axes},
          {"before", std::move(before)},
          {"after", std::move(after)},
          {"mode", mode},
          {"value", isFloating(x.dtype()) ? AttributeValue(value.real()) : AttributeValue(integer)}};
}

/// Undoes the padding of one axis, and adds each border element to the one that it copies.
VARP foldBorders(const VARP& dy, int64_t axis, int64_t before, int64_t after, PadMode mode) {
  Ints cutBefore(dy.rank() - axisFor("pad", dy, axis), 0);
  Ints cutAfter = cutBefore;
  cutBefore[0] = -before;
  cutAfter[0] = -after;
  const int64_t size = dy.size(axis);
  const VARP borders = concat({arange(std::max<int64_t>(before, 0)), arange(size - after, size)});
  const VARP sources = take(pad(arange(size - before - after), {before}, {after}, mode), borders);
  return indexAdd(pad(dy, cutBefore, cutAfter), axis, sources, take(dy, borders, axis));
}

Gradients padGradient(const Expr& node, const VARP& dy) {
  const Attributes& attributes = node.attributes();
  Ints before = attributes.ints("before");
  Ints after = attributes.ints("after");
  const auto mode = static_cast<PadMode>(attributes.integer("mode"));
  if (mode == PadMode::Constant) {
    for (int64_t& amount : before) amount = -amount;
    for (int64_t& amount : after) amount = -amount;
    return {apply(Op::Pad, {dy},
                  attributes.with({"before", before}).with({"after", after}).with({"value", 0.0}))};
  }
  VARP dx = dy;
  for (size_t i = 0; i < before.size(); ++i) {
    if (before[i] != 0 || after[i] != 0)
      dx = foldBorders(dx, attributes.ints("axes")[i], before[i], after[i], mode);
  }
  return {dx};
}

Gradients rollGradient(const Expr& node, const VARP& dy) {
  const int64_t size = std::max<int64_t>(dy.size(axisAttribute(node)), 1);
  return {roll(dy, {-(node.attributes().integer("shift") % size)}, {axisAttribute(node)})};
}

VARPS decomposeTriangle(const VARPS& inputs, const Attributes& attributes) {
  const VARP& x = inputs[0];
  const int64_t rows = x.size(-2);
  const int64_t columns = x.size(-1);
  const int64_t diagonal = std::clamp(attributes.integer("diagonal"), -rows, columns);
  // Comparing float32 positions needs no conversion beside float32 elements, and is exact up to 2^24.
  const DType dtype = rows + columns < (1 << 24) ? DType::Float32 : DType::Int64;
  const VARP edge = unsqueeze(arange(rows, dtype) + diagonal, {1});
  const VARP column = arange(columns, dtype);
  return {where(attributes.flag("upper") ? column >= edge : column <= edge, x, scalar(0, x.dtype()))};
}

}  // namespace

VARP slice(const VARP& x, int64_t axis, std::optional<int64_t> start, std::optional<int64_t> stop,
           int64_t step) {
  return sliceAxes(x, {start.value_or(step < 0 ? -1 : 0)},
                   {stop.value_or(step < 0 ? kBeforeFirst : kPastLast)}, {axis}, {step});
}

VARP sliceAxes(const VARP& x, const Ints& starts, const Ints& stops, const Ints& axes, const Ints& steps) {
  return apply(Op::Slice, {x}, sliceAttributes(starts, stops, static_cast<int>(starts.size()), axes, steps));
}

VARP sliceBy(const VARP& x, const VARP& starts, const VARP& stops, const Ints& axes, const Ints& steps) {
  return apply(Op::Slice, {x, asIndices(starts), asIndices(stops)},
               sliceAttributes(FromOperand{1}, FromOperand{2}, lengthOf("slice", starts), axes, steps));
}

VARP concat(const VARPS& parts, int64_t axis) {
  return apply(Op::Concat, promoted("concat", parts), {{"axis", axis}});
}

VARP stack(const VARPS& parts, int64_t axis) {
  return apply(Op::Stack, promoted("stack", parts), {{"axis", axis}});
}

VARPS split(const VARP& x, const Ints& sizes, int64_t axis) {
  return applyAll(Op::Split, {x}, {{"axis", axis}, {"sizes", sizes}});
}

VARPS splitBy(const VARP& x, const VARP& sizes, int64_t axis) {
  return applyAll(Op::Split, {x, asIndices(sizes)}, {{"axis", axis}, {"sizes", FromOperand{1}}});
}

VARPS chunk(const VARP& x, int64_t count, int64_t axis) {
  const int64_t size = declaredType(x).shape[axisFor("chunk", x, axis)];
  if (size > 0 && count > 0) count = ceilDivide(size, ceilDivide(size, std::min(count, size)));
  return applyAll(Op::Split, {x}, {{"axis", axis}, {"count", count}});
}

VARPS unbind(const VARP& x, int64_t axis) {
  if (declaredType(x).shape[axisFor("unbind", x, axis)] == 0) return {};
  return applyAll(Op::Unbind, {x}, {{"axis", axis}});
}

VARP tile(const VARP& x, const Ints& repeats) { return apply(Op::Tile, {x}, {{"repeats", repeats}}); }

VARP tileBy(const VARP& x, const VARP& repeats) {
  return apply(Op::Tile, {x, asIndices(repeats)}, {{"repeats", FromOperand{1}}});
}

VARP repeatInterleave(const VARP& x, int64_t repeats, int64_t axis) {
  const int repeated = axisFor("repeatInterleave", x, axis);
  Ints times(rankOf(x) + 1, 1);
  times[repeated + 1] = repeats;
  return flatten(tile(unsqueeze(x, {repeated + 1}), times), repeated, repeated + 1);
}

VARP pad(const VARP& x, const Ints& before, const Ints& after, PadMode mode, Scalar value) {
  return apply(Op::Pad, {x}, padAttributes(x, before, after, static_cast<int>(before.size()), mode, value));
}

VARP padBy(const VARP& x, const VARP& before, const VARP& after, PadMode mode, Scalar value) {
  return apply(Op::Pad, {x, asIndices(before), asIndices(after)},
               padAttributes(x, FromOperand{1}, FromOperand{2}, lengthOf("pad", before), mode, value));
}

VARP flip(const VARP& x, const Ints& axes) {
  const size_t count = axes.empty() ? rankOf(x) : axes.size();
  return sliceAxes(x, Ints(count, -1), Ints(count, kBeforeFirst), axes, Ints(count, -1));
}

VARP roll(const VARP& x, const Ints& shifts, const Ints& axes) {
  if (axes.empty() && shifts.size() == 1) return reshapeLike(roll(flatten(x), shifts, {0}), x);
  if (shifts.size() != axes.size())
    fail("roll: there are ", shifts.size(), " shifts for ", axes.size(), " axes");
  VARP rolled = x;
  for (size_t i = 0; i < axes.size(); ++i)
    rolled = apply(Op::Roll, {rolled}, {{"axis", axes[i]}, {"shift", shifts[i]}});
  return rolled;
}

VARP tril(const VARP& x, int64_t diagonal) {
  return apply(Op::Triangle, {x}, {{"diagonal", diagonal}, {"upper", false}});
}

VARP triu(const VARP& x, int64_t diagonal) {
  return apply(Op::Triangle, {x}, {{"diagonal", diagonal}, {"upper", true}});
}

RuleRows movementRules() {
  return {
      {Op::Slice, sliceGradient},
      {Op::SliceGradient, sliceGradientGradient},
      {Op::PutSlice, putSliceGradient},
      {Op::Pad, padGradient},
      {Op::Concat, concatGradient},
      {Op::Stack, stackGradient, decomposeStack},
      {.op = Op::Split, .gradientOfAll = splitGradient},
      {Op::Unbind, nullptr, decomposeUnbind, unbindGradient},
      {Op::Tile, nullptr, decomposeTile},
      {Op::Roll, rollGradient},
      {Op::Triangle, nullptr, decomposeTriangle},
  };
}

}  // namespace lz
