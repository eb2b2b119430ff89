// Converters of the ops that measure, make, arrange and join tensors.
#include <numeric>

#include "core/shape_math.hpp"
#include "express/apply.hpp"
#include "formats/mnn/node.hpp"
#include "lazulite/ops/reduction.hpp"

namespace lz::mnn_reader {
namespace {

VARP inLayout(const Value& value, Layout layout) {
  const bool wasLast = value.layout == Layout::ChannelsLast;
  if (value.tensor.rank() < 3 || wasLast == (layout == Layout::ChannelsLast)) return value.tensor;
  return wasLast ? moveAxis(value.tensor, -1, 1) : moveAxis(value.tensor, 1, -1);
}

VARP layoutChanged(Node& n) {
  n.layouts[0] = layoutOfCode(n.settings().code(1));
  return inLayout(n.value(), n.layouts[0]);
}

/// Ops from TensorFlow see a packed tensor with its channels last.
VARP asSourceSees(const Value& value, Layout source) {
  return value.layout == Layout::Packed ? inLayout(value, source) : value.tensor;
}

VARP measured(Node& n) {
  n.layouts[0] = n.reading().nativeLayout;
  return shapeOf(asSourceSees(n.value(), n.stored().sourceLayout));
}

VARP reshapedTensor(Node& n) {
  const Layout source = layoutOfCode(n.settings().code(1));
  n.layouts[0] = n.value().layout;
  const VARP x = asSourceSees(n.value(), source);
  Ints listed = n.settings().ints(0);
  // Sizes in the settings are those of the packed result, whatever the order of the elements.
  if (n.layouts[0] == Layout::Packed && source == Layout::ChannelsLast && listed.size() > 2)
    std::rotate(listed.begin() + 1, listed.begin() + 2, listed.end());
  const VARP sizes = n.has(1) ? flatten(n.input(1)) : integers(listed);
  const std::vector<KnownInteger> known = knownElements(sizes);
  SizeParts parts;
  bool copiesSize = false;
  for (int64_t i = 0; i < std::ssize(known); ++i) {
    const bool copies = known[i].value == 0 && i < x.rank() && declaredType(x).count() != 0;
    copiesSize |= copies;
    parts.emplace_back(copies ? sizeOf(x, i) : slice(sizes, 0, i, i + 1));
  }
  const VARP y = copiesSize ? reshaped(x, parts) : reshaped(x, {sizes});
  return n.layouts[0] == Layout::Packed ? inLayout({y, source}, Layout::Packed) : y;
}

VARP flattened(Node& n) {
  const VARP& x = n.input();
  const int64_t given = n.settings().integer(0);
  if (const int64_t last = n.settings().integer(1)) return flatten(x, given, last);
  const int64_t axis = given < 0 ? given + x.rank() : given;
  if (axis == 0) return unsqueeze(flatten(x), {0});
  const VARP rows = axis == x.rank() ? unsqueeze(x, {axis}) : flatten(x, axis);
  return axis == 1 ? rows : flatten(rows, 0, axis - 1);
}

Ints axesGiven(const Node& n) { return n.has(1) ? n.knownInput(1) : n.settings().ints(0); }

VARP squeezed(Node& n) {
  Ints axes = axesGiven(n);
  if (!axes.empty()) return squeeze(n.input(), axes);
  for (int64_t axis = 0; axis < n.input().rank(); ++axis) {
    if (extentOf(n.input(), axis) == 1) axes.push_back(axis);
  }
  return axes.empty() ? n.input() : squeeze(n.input(), axes);
}

VARP permutedTensor(Node& n) {
  const Ints order = axesGiven(n);
  Ints reversed = allAxes(n.input().rank());
  std::ranges::reverse(reversed);
  return permute(n.input(), order.empty() ? reversed : order);
}

/// Empty parts may have any shape, and a scalar counts as a vector.
VARP concatenated(Node& n) {
  VARPS parts;
  for (const VARP& part : n.inputs()) {
    if (declaredType(part).count() != 0) parts.push_back(part.rank() == 0 ? flatten(part) : part);
  }
  return parts.empty() ? n.input() : concat(parts, n.settings().integer(0));
}

VARP packed(Node& n) {
  VARPS parts = n.inputs();
  for (VARP& part : parts) part = unsqueeze(part, {n.settings().integer(1)});
  return concat(parts, n.settings().integer(1));
}

VARPS unpacked(Node& n) {
  const int64_t axis = n.settings().integer(0);
  VARPS parts = split(n.input(), Ints(n.stored().outputs.size(), 1), axis);
  for (VARP& part : parts) part = squeeze(part, {axis});
  return parts;
}

VARPS splitUp(Node& n) {
  enum : uint8_t { Caffe = 0, Torch = 4 };
  const int64_t axis = n.settings().integer(0);
  const int64_t origin = n.settings().code(2);
  const auto count = std::ssize(n.stored().outputs);
  if (n.has(1)) return splitBySizes(n.input(), axis, n.input(1), count);
  Ints sizes = n.settings().ints(1);
  if (origin == Caffe) {
    // These are the places to cut at.
    sizes.resize(std::clamp<int64_t>(count - 1, 0, std::ssize(sizes)));
    std::adjacent_difference(sizes.begin(), sizes.end(), sizes.begin());
    sizes.push_back(-1);
  } else if (origin == Torch && sizes.size() == 1) {
    sizes.resize(std::max<int64_t>(count - 1, 0), Ints(sizes).front());
    sizes.push_back(-1);
  } else if (sizes.size() <= 1) {
    return applyAll(Op::Split, {n.input()}, {{"axis", axis}, {"count", count}});
  }
  return split(n.input(), sizes, axis);
}

VARP padded(Node& n) {
  constexpr int64_t kSymmetric = 2;
  const int64_t code = n.settings().code(0);
  if (code == kSymmetric || code > 3) fail<FileError>("its kind of padding is not supported");
  const PadMode mode = code == 0 ? PadMode::Constant : code == 1 ? PadMode::Reflect : PadMode::Edge;
  const std::optional<double> filler = n.has(2) ? knownNumber(n.input(2)) : 0.0;
  if (!filler) fail<FileError>("its filler must not depend on the model's inputs");
  const VARP pairs = reshape(n.input(1), {2 * int64_t{n.input().rank()}});
  const std::vector<KnownInteger> known = knownElements(pairs);
  int64_t first = 0;
  while (first < std::ssize(known) && known[first].value == 0 && known[first + 1].value == 0) first += 2;
  if (first == std::ssize(known)) return n.input();
  const Ints axes = allAxes(n.input().rank());
  return OpCall(Op::Pad, {n.input()},
                {{"axes", Ints(axes.begin() + first / 2, axes.end())}, {"mode", mode}, {"value", *filler}})
      .list("before", slice(pairs, 0, first, {}, 2))
      .list("after", slice(pairs, 0, first + 1, {}, 2))
      .output();
}

VARP ranged(Node& n) {
  const VARP start = asScalar(n.input(0));
  const VARP step = asScalar(n.input(2));
  const VARP count = maximum(-floorDivide(start - asScalar(n.input(1)), step), 0);
  return cast(countTo(count), start.dtype()) * step + start;
}

VARP elementsCounted(Node& n) {
  const int64_t count = declaredType(n.input()).count();
  return count == kFree ? prod(shapeOf(n.input())) : scalar(count);
}

}  // namespace

NodeRows shapeOps() {
  return {
      {"ConvertTensor", layoutChanged},
      {"Dropout", [](Node& n) { return n.input(); }, "the identity, in training too"},
      {"Identity", [](Node& n) { return n.inputs(); }},

      {"Rank", [](Node& n) { return scalar(n.input().rank()); }},
      {"Shape", measured},
      {"Size", elementsCounted},
      {"Fill", [](Node& n) { return expanded(asScalar(n.input(1)), {n.input(0)}); }},
      {"Range", ranged},
      {"ZerosLike", [](Node& n) { return zerosLike(n.input()); }},

      {"BroadcastTo", [](Node& n) { return expanded(n.input(0), {n.input(1)}); }},
      {"ExpandDims",
       [](Node& n) { return unsqueeze(n.input(), {n.knownInteger(1, n.settings().integer(2))}); }},
      {"Flatten", flattened},
      {"Permute", permutedTensor},
      {"Reshape", reshapedTensor},
      {"Reverse", [](Node& n) { return flip(n.input(), n.knownInput(1)); }},
      {"Squeeze", squeezed, "without axes, a free size is kept"},
      {"Transpose", [](Node& n) { return permute(n.input(), n.knownInput(1)); }},
      {"Unsqueeze", [](Node& n) { return unsqueeze(n.input(), axesGiven(n)); }},

      {"Concat", concatenated},
      {"Pack", packed},
      {"Padding", padded, "not symmetric"},
      {"Slice", splitUp},
      {"Tile", [](Node& n) { return OpCall(Op::Tile, {n.input()}).list("repeats", n.input(1)).output(); }},
      {"Unpack", unpacked},
  };
}

}  // namespace lz::mnn_reader
