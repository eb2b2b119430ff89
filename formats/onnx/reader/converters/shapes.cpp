// Converters of the ops that make, reshape, cut, join and pad tensors.
#include <algorithm>
#include <utility>

#include "core/ops/slicing.hpp"
#include "formats/import/image_ops.hpp"
#include "formats/onnx/reader/converter_table.hpp"

namespace lz::onnx_reader {
namespace {

VARP constantOf(const Node& n) {
  if (n.hasAttribute("value_float")) return n.inlined(Tensor::scalar(n.real("value_float"), DType::Float32));
  if (n.hasAttribute("value_int")) return scalar(n.integer("value_int"));
  if (n.hasAttribute("value_ints")) return integers(n.ints("value_ints"));
  if (n.hasAttribute("value_floats")) {
    const std::vector<double> values = n.reals("value_floats");
    return n.inlined(Tensor::from(values, {std::ssize(values)}).to(DType::Float32));
  }
  if (!n.hasAttribute("value")) fail<TypeError>("only dense tensors of numbers are supported");
  return n.inlined(n.tensor("value"));
}

Values identity(const Node& n) {
  Values values = n.values();
  if (n.has(0) && values[0].tensor) values[0].tensor = n.aliased(values[0].tensor);
  return values;
}

/// An input that holds the shape of the output, whose rank it must settle.
VARP shapeInput(const Node& n, size_t index) {
  const VARP& shape = n.input(index);
  if (isFixed(declaredType(shape).shape)) return shape;
  const std::optional<int> rank = n.declaredRank(0);
  if (!rank) fail("the rank of its output depends on the inputs, and the file does not declare it");
  return reshape(shape, {*rank});
}

VARP reshapeOf(const Node& n) {
  const VARP& x = n.input(0);
  VARP shape = SizePart(shapeInput(n, 1)).vector;
  const std::vector<KnownInteger> sizes = knownElements(shape);
  // A 0 copies the input's size. One that is itself a size stands for an empty axis.
  const auto mayCopy = [](const KnownInteger& size) { return size.value ? size.value == 0 : !size.isSize; };
  if (!n.flag("allowzero") && std::any_of(sizes.begin(), sizes.end(), mayCopy)) {
    const int64_t rank = std::ssize(sizes);
    const VARP own = joined({sizesOf(x, 0, rank), integers(Ints(std::max<int64_t>(rank - x.rank(), 0), 0))});
    shape = where(equal(shape, 0), own, shape);
  }
  return reshaped(x, {shape});
}

VARP flattened(const Node& n) {
  VARP x = n.input(0);
  const int rank = x.rank();
  const int axis = n.integer("axis", 1) == rank ? rank : n.axis(x, 1);
  if (axis == 0 || axis == rank) return unsqueeze(flatten(x), {axis == 0 ? 0 : 1});
  if (axis + 1 < rank) x = flatten(x, axis);
  return axis > 1 ? flatten(x, 0, axis - 1) : x;
}

VARP squeezed(const Node& n) {
  VARP x = n.input(0);
  const VARP given = n.listOf("axes", 1);
  if (given && declaredType(given).count() != 0) return OpCall(Op::Squeeze, {x}).list("axes", given).output();
  const Shape shape = declaredType(x).shape;
  const auto others =
      std::count_if(shape.begin(), shape.end(), [](int64_t size) { return size != 1 && size != kFree; });
  const bool dropsFreeAxes = n.declaredRank(0) == others;
  Ints axes;
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] == 1 || (shape[axis] == kFree && dropsFreeAxes)) {
      axes.push_back(axis);
    } else if (shape[axis] == kFree) {
      x = required(x, notEqual(sizeOf(x, axis), 1),
                   message("the Squeeze \"", n.name(),
                           "\" names no axes, so its rank would change where axis ", axis, " has size 1"));
    }
  }
  return axes.empty() ? x : squeeze(x, axes);
}

VARP unsqueezed(const Node& n) {
  const VARP axes = n.listOf("axes", 1);
  return OpCall(Op::Unsqueeze, {n.input(0)}).list("axes", axes ? axes : n.input(1)).output();
}

VARP transposed(const Node& n) {
  Ints reversed = allAxes(n.input(0).rank());
  std::reverse(reversed.begin(), reversed.end());
  return permute(n.input(0), n.ints("perm", reversed));
}

/// One entry for every axis of `x`: those of `values` at `axes`, and `fallback` elsewhere.
VARP forEveryAxis(const VARP& x, const VARP& axes, const VARP& values, int64_t fallback) {
  return scatter(integers(Ints(x.rank(), fallback)), 0, axes, cast(values, DType::Int64));
}

VARP slicedBy(const Node& n) {
  const VARP& x = n.input(0);
  VARP starts = n.opset() < 10 ? integers(n.ints("starts")) : n.input(1);
  VARP stops = n.opset() < 10 ? integers(n.ints("ends")) : n.input(2);
  const auto count = static_cast<int>(knownElements(starts).size());
  VARP steps = n.has(4) ? n.input(4) : integers(Ints(count, 1));
  const VARP given = n.listOf("axes", 3);
  std::optional<Ints> axes = given ? knownIntegers(given) : allAxes(count);
  if (!axes) {
    axes = allAxes(x.rank());
    starts = forEveryAxis(x, given, starts, 0);
    stops = forEveryAxis(x, given, stops, kPastLast);
    steps = forEveryAxis(x, given, steps, 1);
  }
  return OpCall(Op::Slice, {x}, {{"axes", *axes}})
      .list("starts", starts)
      .list("stops", stops)
      .list("steps", steps)
      .output();
}

VARPS splitUp(const Node& n) {
  const int axis = n.axis(n.input(0), 0);
  const VARP sizes = n.listOf("split", 1);
  if (!sizes) return applyAll(Op::Split, {n.input(0)}, {{"axis", axis}, {"count", n.outputCount()}});
  return splitBySizes(n.input(0), axis, sizes, static_cast<int64_t>(n.outputCount()));
}

VARP padded(const Node& n) {
  const VARP& x = n.input(0);
  const auto mode = static_cast<PadMode>(n.choice("mode", {"constant", "reflect", "edge", "wrap"}));
  const VARP amounts = n.opset() < 11 ? integers(n.ints("pads")) : n.input(1);
  const int64_t count = n.has(3) ? fixedExtentOf(n.input(3), 0, "the number of axes") : x.rank();
  VARPS sides = split(reshape(amounts, {2 * count}), {count, count});
  for (VARP& side : sides) side = n.has(3) ? forEveryAxis(x, n.input(3), side, 0) : side;
  const auto around = [&](const VARP& inner, double value) {
    const AttributeValue filler =
        isFloating(inner.dtype()) ? AttributeValue(value) : AttributeValue(int64_t{0});
    return OpCall(Op::Pad, {inner}, {{"axes", allAxes(x.rank())}, {"mode", mode}, {"value", filler}})
        .list("before", sides[0])
        .list("after", sides[1])
        .output();
  };
  if (mode != PadMode::Constant || !n.has(2) || declaredType(n.input(2)).count() == 0) {
    return around(x, n.real("value", 0));
  }
  const std::optional<double> value = knownNumber(n.input(2));
  if (value && (isFloating(x.dtype()) || value == 0)) return around(x, *value);
  return where(around(expanded(scalar(true), {shapeOf(x)}), 0), around(x, 0), asScalar(n.setting(2)));
}

VARP range(const Node& n) {
  const DType dtype = n.input(0).dtype();
  const DType wide = isFloating(dtype) ? DType::Float64 : DType::Int64;
  const VARP start = folded(cast(asScalar(n.setting(0)), wide));
  const VARP stop = cast(asScalar(n.setting(1)), wide);
  const VARP step = folded(cast(asScalar(n.setting(2)), wide));
  if (!isFloating(dtype) && knownNumber(start) == 0 && knownNumber(step) == 1)
    return cast(countTo(stop), dtype);
  const VARP count = isFloating(dtype) ? ceil((stop - start) / step) : -floorDivide(start - stop, step);
  return cast(cast(countTo(count), wide) * step + start, dtype);
}

VARP depthMoved(const Node& n) {
  return depthToSpace(
      n.inputOfRank(0, 4), n.integer("blocksize"),
      n.choice("mode", {"DCR", "CRD"}) == 0 ? BlockOrder::PixelFirst : BlockOrder::ChannelFirst);
}

VARP spaceMoved(const Node& n) {
  return spaceToDepth(n.inputOfRank(0, 4), n.integer("blocksize"), BlockOrder::PixelFirst);
}

}  // namespace

ConverterRows shapeConverters() {
  return {
      {"Constant", constantOf, "not sparse, and not strings"},
      {"ConstantOfShape",
       [](const Node& n) {
         const VARP value = n.hasAttribute("value") ? literal(n.tensor("value").reshaped({})) : scalar(0.0);
         return expanded(value, {shapeInput(n, 0)});
       }},
      {"EyeLike",
       [](const Node& n) {
         const VARP& x = n.inputOfRank(0, 2);
         return cast(equal(positionsAlong(x, 0, 1) + n.integer("k", 0), positionsAlong(x, 1)),
                     n.dtype("dtype", x.dtype()));
       }},
      {"Range", range},
      {"Shape",
       [](const Node& n) { return sizesOf(n.input(0), n.integer("start", 0), n.integer("end", kMaxRank)); }},
      {"Size", [](const Node& n) { return prod(shapeOf(n.input(0))); }},

      {"DepthToSpace", depthMoved},
      {"Expand", [](const Node& n) { return expanded(n.input(0), {shapeInput(n, 1)}); }},
      {"Flatten", flattened},
      {"Identity", identity},
      {"Reshape", reshapeOf},
      {"SpaceToDepth", spaceMoved},
      {"Squeeze", squeezed, "without `axes`, a free size must be 1 always or never"},
      {"Transpose", transposed},
      {"Unsqueeze", unsqueezed},

      {"Concat", [](const Node& n) { return concat(n.inputs(), n.integer("axis")); }},
      {"Pad", padded},
      {"Slice", slicedBy},
      {"Split", splitUp},
      {"Tile",
       [](const Node& n) {
         return OpCall(Op::Tile, {n.input(0)})
             .list("repeats", reshape(n.input(1), {n.input(0).rank()}))
             .output();
       }},
      {"Trilu",
       [](const Node& n) {
         return OpCall(Op::Triangle, {n.input(0)}, {{"upper", n.flag("upper", true)}})
             .integer("diagonal", n.has(1) ? n.input(1) : scalar(0))
             .output();
       }},
  };
}

}  // namespace lz::onnx_reader
