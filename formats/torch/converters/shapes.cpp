// Converters of the ops that arrange the same elements in another shape or order, or repeat them.
#include <algorithm>

#include "formats/torch/converter_table.hpp"
#include "formats/torch/walk.hpp"
#include "lazulite/ops/ordering.hpp"

namespace lz::torch_reader {
namespace {

/// A reshape of an export with a fixed batch, for any batch. The samples must stay along the first axis.
VARP viewedByBatch(const Call& n, int64_t batch) {
  const Shape from = declaredType(n.self()).shape;
  Shape to = n.node->outputShape.value_or(Shape());
  if (!isFixed({from.begin() + 1, from.end()}) || to.empty() || to[0] % batch != 0)
    fail<ShapeError>("it mixes the samples");
  to[0] = -1;
  return reshape(n.self(), to);
}

VARP viewed(const Call& n) {
  if (n.names("dtype")) return apply(Op::BitCast, {n.self()}, {{"dtype", n.dtype(DType::Float32)}});
  const std::optional<int64_t> batch = n.walk->freedBatch;
  if (batch && !isFixed(declaredType(n.self()).shape)) return viewedByBatch(n, *batch);
  return reshaped(n.self(), {n.sizes(1)});
}

VARP squeezedAxes(const Call& n) {
  VARP x = n.self();
  if (x.rank() == 0) return x;
  Ints axes;
  for (const int64_t axis : normalizeAxes(n.has("dim") ? n.ints("dim") : allAxes(x.rank()), x.rank())) {
    if (extentOf(x, axis) == 1) axes.push_back(axis);
    // A batch that happens to be 1 keeps its axis.
    if (extentOf(x, axis) != kFree || (axis == 0 && !n.has("dim"))) continue;
    if (!n.has("dim") && !n.node->outputShape) fail<TypeError>("its rank depends on the free axis ", axis);
    if (n.has("dim") && std::ssize(n.node->outputShape.value_or(Shape())) < x.rank()) {
      axes.push_back(axis);
    } else {
      x = required(
          x, notEqual(sizeOf(x, axis), 1),
          message("the rank of \"", n.node->name, "\" would change where axis ", axis, " has size 1"));
    }
  }
  return axes.empty() ? x : squeeze(x, axes);
}

VARP unflattened(const Call& n) {
  const VARP x = n.self();
  const int axis = n.axis(1);
  VARP sizes = n.sizes(2);
  const std::optional<Ints> known = knownIntegers(sizes);
  if (known && std::ranges::count(*known, -1) == 1 && extentOf(x, axis) != kFree)
    sizes = sizesOf(reshape(zeros({extentOf(x, axis)}), *known), 0, kMaxRank);
  return reshaped(x, {sizesOf(x, 0, axis), sizes, sizesOf(x, axis + 1, x.rank())});
}

VARP reversedAxes(const Call& n) {
  Ints order = allAxes(n.self().rank());
  std::ranges::reverse(order);
  return permute(n.self(), order);
}

VARP movedAxes(const Call& n) {
  const int rank = n.self().rank();
  const Ints from = normalizeAxes(n.ints(1), rank);
  const Ints to = normalizeAxes(n.ints(2), rank);
  Ints order(rank, -1);
  for (size_t i = 0; i < from.size(); ++i) order[to.at(i)] = from[i];
  for (int axis = 0; axis < rank; ++axis) {
    if (std::ranges::count(from, axis) == 0) *std::ranges::find(order, -1) = axis;
  }
  return permute(n.self(), order);
}

VARP rolledAlong(const Call& n) {
  VARP x = n.self();
  const Ints axes = n.ints("dims");
  if (axes.empty()) return roll(x, n.ints(1));
  const VARPS shifts = unbind(n.sizes(1));
  for (size_t i = 0; i < axes.size(); ++i)
    x = OpCall(Op::Roll, {x}, {{"axis", axes[i]}}).integer("shift", shifts.at(i)).output();
  return x;
}

VARP tiled(const Call& n) { return OpCall(Op::Tile, {n.self()}).list("repeats", n.sizes(1)).output(); }

/// For each element of the result, the position of the count that it comes from.
VARP positionsRepeated(const VARP& counts) {
  const VARP ends = cumsum(counts, 0);
  return sum(ends <= unsqueeze(countTo(sum(counts)), {1}), {1});
}

VARP interleaved(const Call& n) {
  if (!n.names("self")) return positionsRepeated(n.self());
  const VARP x = n.has("dim") ? n.self() : flatten(n.self());
  const int64_t axis = n.integer("dim", 0);
  if (n[1].tag == Tag::Number) return repeatInterleave(x, n.integer(1), axis);
  return take(x, positionsRepeated(expanded(n.tensor(1), {sizeOf(x, axis)})), axis);
}

VARP pixelsShuffled(const Call& n) {
  const VARP x = n.self();
  const int64_t block = n.integer(1);
  const int64_t first = normalizeAxis(-3, x.rank());
  const VARP channels = truncDivide(sizeOf(x, first), scalar(block) * block);
  const VARP blocks =
      reshaped(x, {sizesOf(x, 0, first), channels, block, block, sizesOf(x, first + 1, x.rank())});
  Ints order = allAxes(static_cast<int>(first));
  for (const int64_t axis : {0, 3, 1, 4, 2}) order.push_back(first + axis);
  return flatten(flatten(permute(blocks, order), -2, -1), -3, -2);
}

VARP pixelsUnshuffled(const Call& n) {
  const VARP x = n.self();
  const int64_t block = n.integer(1);
  const int64_t first = normalizeAxis(-3, x.rank());
  const VARP blocks = reshaped(x, {sizesOf(x, 0, first + 1), truncDivide(sizeOf(x, -2), block), block,
                                   truncDivide(sizeOf(x, -1), block), block});
  Ints order = allAxes(static_cast<int>(first));
  for (const int64_t axis : {0, 2, 4, 1, 3}) order.push_back(first + axis);
  return flatten(permute(blocks, order), first, first + 2);
}

VARP channelsShuffled(const Call& n) {
  const VARP x = n.self();
  const VARP groups =
      reshaped(x, {sizeOf(x, 0), n.size(1), truncDivide(sizeOf(x, 1), n.size(1)), sizesOf(x, 2, x.rank())});
  return flatten(transpose(groups, 1, 2), 1, 2);
}

Value broadcastTogether(const VARPS& tensors) {
  VARP model = tensors.at(0);
  for (const VARP& tensor : tensors) model = expanded(model, {sizesOf(tensor, 0, tensor.rank())});
  VARPS results;
  for (const VARP& tensor : tensors) results.push_back(expandedLike(tensor, model));
  return results;
}

Value gridOf(const Call& n) {
  VARPS axes = n.tensors(0);
  const int64_t count = std::ssize(axes);
  const bool swaps = n.text("indexing") == "xy" && count > 1;
  for (int64_t i = 0; i < count; ++i)
    axes[i] = withTrailingAxes(flatten(axes[i]), count - 1 - (swaps && i < 2 ? 1 - i : i));
  return broadcastTogether(axes);
}

template <int Rank>
VARP ofLeastRank(const Call& n) {
  return n.self().rank() >= Rank ? n.self() : unsqueeze(n.self(), allAxes(Rank - n.self().rank()));
}

}  // namespace

ConverterRows shapeConverters() {
  using enum Sharing;
  return {
      {"view _unsafe_view", viewed, {}, Reshape},
      {"reshape _reshape_alias", viewed, {}, ReshapeOrCopy},
      {"view_as", [](const Call& n) { return reshapedLike(n.self(), n.tensor(1)); }, {}, Reshape},
      {"reshape_as", [](const Call& n) { return reshapedLike(n.self(), n.tensor(1)); }, {}, ReshapeOrCopy},
      {"flatten ravel",
       [](const Call& n) { return flatten(n.self(), n.integer("start_dim", 0), n.integer("end_dim", -1)); },
       {},
       ReshapeOrCopy},
      {"unflatten", unflattened, {}, Reshape},
      {"squeeze", squeezedAxes, "a free size must be 1 always or never; a free batch stays", Reshape},
      {"unsqueeze", [](const Call& n) { return unsqueeze(n.self(), {n.integer(1)}); }, {}, Reshape},
      {"atleast_1d", ofLeastRank<1>, {}, Reshape},
      {"atleast_2d", ofLeastRank<2>, {}, Reshape},

      {"permute", [](const Call& n) { return permute(n.self(), n.ints(1)); }, {}, View},
      {"transpose swapaxes swapdims",
       [](const Call& n) { return transpose(n.self(), n.integer(1), n.integer(2)); },
       {},
       View},
      {"t numpy_T", reversedAxes, {}, View},
      {"mT mH adjoint", [](const Call& n) { return transpose(n.self()); }, {}, View},
      {"movedim moveaxis", movedAxes, {}, View},
      {"expand broadcast_to", [](const Call& n) { return expanded(n.self(), {n.sizes(1)}); }, {}, View},
      {"expand_as", [](const Call& n) { return expandedLike(n.self(), n.tensor(1)); }, {}, View},
      {"broadcast_tensors", [](const Call& n) { return broadcastTogether(n.tensors(0)); }},
      {"meshgrid", gridOf},

      {"repeat tile", tiled},
      {"repeat_interleave", interleaved},
      {"flip", [](const Call& n) { return n.ints(1).empty() ? n.self() : flip(n.self(), n.ints(1)); }},
      {"fliplr", [](const Call& n) { return flip(n.self(), {1}); }},
      {"flipud", [](const Call& n) { return flip(n.self(), {0}); }},
      {"roll", rolledAlong},
      {"pixel_shuffle", pixelsShuffled},
      {"pixel_unshuffle", pixelsUnshuffled},
      {"channel_shuffle", channelsShuffled},
  };
}

}  // namespace lz::torch_reader
