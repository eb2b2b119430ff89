// Converters of the ops that read and replace elements by position, index or mask.
#include <algorithm>

#include "formats/torch/converter_table.hpp"
#include "lazulite/ops/ordering.hpp"

namespace lz::torch_reader {
namespace {

/// The part of the first argument that a call of `slice` or `narrow` names, or with `contents` the whole.
VARP slicedPart(const Call& n, const VARP& contents) {
  const VARP x = n.self();
  const int axis = n.axis("dim", 0);
  VARP start = n.size("start", 0);
  VARP stop = n.size("end", INT64_MAX);
  if (n.has("length")) {
    start = where(start < 0, start + sizeOf(x, axis), start);
    stop = start + n.size("length");
  }
  const int64_t step = n.integer("step", 1);
  const double extent = extentOf(x, axis) == kFree ? 0x1p62 : static_cast<double>(extentOf(x, axis));
  if (step == 1 && knownNumber(folded(start)) == 0 && knownNumber(stop) >= extent)
    return contents ? contents : x;
  return OpCall(contents ? Op::PutSlice : Op::Slice, contents ? VARPS{x, contents} : VARPS{x},
                {{"axes", Ints{axis}}, {"steps", Ints{step}}})
      .list("starts", SizePart(start).vector)
      .list("stops", SizePart(stop).vector)
      .output();
}

/// The entries of an index that takes all of the axes before `axis`.
std::vector<IndexEntry> along(int axis, const IndexEntry& entry) {
  std::vector<IndexEntry> entries(axis, Slice{});
  entries.push_back(entry);
  return entries;
}

VARP selected(const Call& n) {
  if (n["index"].tag == Tag::Number) return select(n.self(), n.axis("dim"), n.integer("index"));
  return take(n.self(), n.size("index"), n.axis("dim"));
}

VARP withSelected(const Call& n, const VARP& contents) {
  const IndexEntry at =
      n["index"].tag == Tag::Number ? IndexEntry(n.integer("index")) : IndexEntry(n.size("index"));
  return indexPut(n.self(), along(n.axis("dim"), at), contents);
}

std::vector<IndexEntry> indexEntries(const Call& n) {
  std::vector<IndexEntry> entries;
  for (const Value& item : n[1].items()) {
    if (item.tag == Tag::None) {
      entries.emplace_back(Slice{});
      continue;
    }
    const VARP indices = item.variable();
    entries.emplace_back(indices.dtype() == DType::UInt8 ? cast(indices, DType::Bool) : indices);
  }
  return entries;
}

VARP withIndexed(const Call& n) {
  const std::vector<IndexEntry> entries = indexEntries(n);
  const VARP values = n.as(2, n.self().dtype());
  const VARP* mask = entries.size() == 1 ? std::get_if<VARP>(entries.data()) : nullptr;
  // One value under a mask needs no positions, so the shapes stay free of the data.
  if (mask != nullptr && mask->dtype() == DType::Bool && values.rank() == 0) {
    const VARP x = n.self();
    return where(withTrailingAxes(*mask, x.rank() - mask->rank()), n.flag("accumulate") ? x + values : values,
                 x);
  }
  return indexPut(n.self(), entries, values, n.flag("accumulate"));
}

VARP scatteredBy(const Call& n, std::string_view reduction) {
  using enum ScatterReduction;
  const std::map<std::string_view, ScatterReduction> byName = {
      {"", Replace},  {"add", Sum},  {"sum", Sum},  {"multiply", Prod},
      {"prod", Prod}, {"amax", Max}, {"amin", Min}, {"mean", Mean}};
  if (!byName.contains(reduction)) fail<TypeError>("the reduction \"", reduction, "\" is not supported");
  const VARP indices = n.tensor(2);
  VARP updates = n.as(3, n.self().dtype());
  for (int axis = 0; axis < updates.rank(); ++axis) {
    if (extentOf(updates, axis) != extentOf(indices, axis))
      updates = sliced(updates, axis, 0, sizeOf(indices, axis));
  }
  return scatter(n.self(), n.integer(1), indices, updates, byName.at(reduction),
                 n.flag("include_self", true));
}

VARP takenAlong(const Call& n) {
  if (!n.has("dim")) return take(flatten(n.self()), flatten(n.tensor(1)));
  const int axis = n.axis("dim");
  const auto against = [&](const VARP& x, const VARP& other) {
    return expanded(x, {sizesOf(other, 0, axis), 1, sizesOf(other, axis + 1, kMaxRank)});
  };
  return gather(against(n.self(), n.tensor(1)), axis, against(n.tensor(1), n.self()));
}

VARP scatteredUnderMask(const Call& n) {
  const VARP mask = flatten(expandedLike(n.as(1, DType::Bool), n.self()));
  // A spare element serves the positions after the last one that is set.
  const VARP source = pad(flatten(n.tensor(2)), {0}, {1});
  const VARP spread = take(source, cumsum(mask, 0, {.exclusive = true}));
  return reshapedLike(where(mask, spread, flatten(n.self())), n.self());
}

VARP triangle(const Call& n, bool isUpper) {
  return OpCall(Op::Triangle, {n.self()}, {{"upper", isUpper}})
      .integer("diagonal", n.size("diagonal", 0))
      .output();
}

VARP diagonalOf(const VARP& x, int64_t offset, int64_t first, int64_t second) {
  const Ints axes = normalizeAxes({first, second}, x.rank());
  Ints order = allAxes(x.rank());
  std::erase_if(order, [&](int64_t axis) { return axis == axes[0] || axis == axes[1]; });
  order.insert(order.end(), axes.begin(), axes.end());
  const VARP row = maximum(-scalar(offset), 0);
  const VARP column = scalar(std::max<int64_t>(offset, 0));
  const VARP steps = countTo(maximum(minimum(sizeOf(x, first) - row, sizeOf(x, second) - column), 0));
  return index(permute(x, order), {Ellipsis{}, steps + row, steps + column});
}

VARP namedDiagonal(const Call& n) {
  return diagonalOf(n.self(), n.integer("offset", 0), n.integer("dim1", 0), n.integer("dim2", 1));
}

VARP diagonalMatrix(const VARP& x, int64_t offset) {
  const VARP matrix = where(equal(positionsAlong(x, -1, 1), positionsAlong(x, -1)), unsqueeze(x, {-1}), 0);
  const int64_t above = std::max<int64_t>(offset, 0);
  const int64_t below = -std::clamp<int64_t>(offset, -kMaxElements, 0);
  return cast(offset == 0 ? matrix : pad(matrix, {below, above}, {above, below}), x.dtype());
}

VARP embeddedDiagonal(const Call& n) {
  const int rank = n.self().rank() + 1;
  if (normalizeAxes({n.integer("dim1", -2), n.integer("dim2", -1)}, rank) != Ints{rank - 2, rank - 1})
    fail<TypeError>("only the last two axes are supported");
  return diagonalMatrix(n.self(), n.integer("offset", 0));
}

VARP windowsAlong(const Call& n) {
  const int axis = n.axis(1);
  const VARP count = floorDivide(sizeOf(n.self(), axis) - n.size(2), n.size(3)) + 1;
  const VARP positions = unsqueeze(countTo(count) * n.size(3), {1}) + countTo(n.size(2));
  return moveAxis(take(n.self(), positions, axis), axis + 1, -1);
}

VARP strided(const Call& n) {
  if (n[0].object && n[0].object->view && !n[0].object->isContiguous)
    fail<TypeError>("only a contiguous tensor is supported");
  // PyTorch counts the offset from the start of the base.
  if (n[0].object && !n[0].object->startsWithStorage && n.has("storage_offset"))
    fail<TypeError>("an offset into the base of a slice is not supported");
  const VARPS sizes = n.tensors(1);
  const VARPS strides = n.tensors(2);
  VARP positions = n.size("storage_offset", 0);
  for (size_t axis = 0; axis < sizes.size(); ++axis)
    positions = unsqueeze(positions, {-1}) + countTo(sizes[axis]) * strides.at(axis);
  // As after an average over the pixels, where the strides only name a layout.
  const Shape shape = declaredType(n.self()).shape;
  const bool keepsShape = shape.size() == sizes.size() && shape.size() > 2 &&
                          productOf(shape, 2, n.self().rank()) == 1 && knownNumber(sizes[1]) == shape[1] &&
                          knownNumber(strides[1]) == 1 && knownNumber(strides[0]) == shape[1] &&
                          productOf(declaredType(positions).shape, 2, n.self().rank()) == 1 &&
                          extentOf(positions, 0) == shape[0] && n.integer("storage_offset", 0) == 0;
  return keepsShape ? n.self() : take(flatten(n.self()), positions);
}

VARP lookedUp(const Call& n) {
  const int64_t padding = n.integer("padding_idx", -1);
  return embedding(n.tensor(1), n.self(), padding >= 0 ? std::optional(padding) : std::nullopt);
}

Value bagged(const Call& n) {
  const VARP indices = n.tensor(1);
  const VARP starts = n.flag("include_last_offset") ? slice(n.tensor(2), 0, 0, -1) : n.tensor(2);
  if (n.has("padding_idx") && n.integer("padding_idx") >= 0)
    fail<TypeError>("`padding_idx` is not supported");
  VARP rows = embedding(indices, n.self());
  if (n.has("per_sample_weights")) rows = rows * unsqueeze(n.tensor("per_sample_weights"), {1});
  const VARP marks =
      indexAdd(expanded(scalar(0), {sizeOf(indices, 0) + 1}), 0, starts, expandedLike(scalar(1), starts));
  const VARP bags = slice(cumsum(marks, 0), 0, 0, -1) - 1;
  const VARP empty = expanded(scalar(0, rows.dtype()), {sizeOf(starts, 0), sizeOf(rows, 1)});
  const int64_t mode = n.integer("mode", 0);
  const ScatterReduction reduction = mode == 0   ? ScatterReduction::Sum
                                     : mode == 1 ? ScatterReduction::Mean
                                                 : ScatterReduction::Max;
  // The other results serve PyTorch's backward pass alone.
  return VARPS{
      scatter(empty, 0, expandedLike(unsqueeze(bags, {1}), rows), rows, reduction, false), bags, {}, {}};
}

VARP oneHotOf(const Call& n) {
  const VARP classes = n.integer("num_classes", -1) < 0 ? amax(n.self()) + 1 : n.size("num_classes");
  return cast(equal(unsqueeze(n.self(), {-1}), countTo(classes)), DType::Int64);
}

}  // namespace

ConverterRows indexingConverters() {
  return {
      {"slice narrow", [](const Call& n) { return slicedPart(n, {}); }, {}, Sharing::View, slicedPart},
      {"select", selected, {}, Sharing::View, withSelected},
      {"slice_scatter", [](const Call& n) { return slicedPart(n, n.as(1, n.self().dtype())); }},
      {"select_scatter", [](const Call& n) { return withSelected(n, n.tensor(1)); }},
      {"index _unsafe_index", [](const Call& n) { return index(n.self(), indexEntries(n)); }},
      {"index_put _index_put_impl _unsafe_index_put", withIndexed},
      {"index_select", [](const Call& n) { return take(n.self(), flatten(n.tensor(2)), n.integer(1)); }},
      {"index_add",
       [](const Call& n) {
         const VARP updates = n.has("alpha") ? n.tensor(3) * n.as("alpha", n.self().dtype()) : n.tensor(3);
         return indexAdd(n.self(), n.integer(1), n.tensor(2), updates);
       }},
      {"index_copy index_fill",
       [](const Call& n) {
         return indexPut(n.self(), along(n.axis(1), n.tensor(2)), n.as(3, n.self().dtype()));
       }},
      {"take", [](const Call& n) { return take(flatten(n.self()), n.tensor(1)); }},
      {"take_along_dim", takenAlong},
      {"gather", [](const Call& n) { return gather(n.self(), n.integer(1), n.tensor(2)); }},
      {"scatter scatter_reduce", [](const Call& n) { return scatteredBy(n, n.text("reduce")); }},
      {"scatter_add", [](const Call& n) { return scatteredBy(n, "sum"); }},
      {"masked_scatter", scatteredUnderMask},
      {"masked_select", [](const Call& n) { return maskedSelect(n.self(), n.tensor(1)); }},
      {"nonzero argwhere", nonzero},
      {"nonzero_numpy", [](const Call& n) { return Value(unbind(nonzero(n.self()), 1)); }},
      {"torchvision::nms", [](const Call& n) { return nms(n.self(), n.tensor(1), n.real(2)); }},

      {"tril", [](const Call& n) { return triangle(n, false); }},
      {"triu", [](const Call& n) { return triangle(n, true); }},
      {"diagonal", namedDiagonal, {}, Sharing::View},
      {"diagonal_scatter",
       [](const Call& n) {
         return withViewReplaced(
             n.self(), [&](const VARP& x) { return namedDiagonal(n.on(x)); }, n.tensor(1));
       }},
      {"diag",
       [](const Call& n) {
         const int64_t offset = n.integer("diagonal", 0);
         return n.self().rank() == 1 ? diagonalMatrix(n.self(), offset) : diagonalOf(n.self(), offset, 0, 1);
       }},
      {"diag_embed", embeddedDiagonal, "into the last two axes"},
      {"trace", [](const Call& n) { return sum(diagonalOf(n.self(), 0, 0, 1)); }},
      {"unfold", windowsAlong, {}, Sharing::View},
      {"as_strided", strided, "of a tensor that is contiguous", Sharing::View},

      {"embedding", lookedUp},
      {"embedding_bag _embedding_bag _embedding_bag_forward_only", bagged, "without `padding_idx`"},
      {"one_hot", oneHotOf},
  };
}

}  // namespace lz::torch_reader
