// Converters of the ops that read and write by index, and of those whose shapes depend on data.
#include "formats/onnx/reader/converter_table.hpp"
#include "lazulite/control_flow.hpp"

namespace lz::onnx_reader {
namespace {

/// The coordinates along the last axis of `indices`, after the positions of its first `batchAxes`.
std::vector<IndexEntry> coordinatesIn(const VARP& indices, int64_t batchAxes = 0) {
  const int64_t count = fixedExtentOf(indices, -1, "the number of coordinates");
  if (count > kMaxRank || batchAxes < 0 || batchAxes >= indices.rank() || indices.dtype() == DType::Bool) {
    fail<ShapeError>("the indices cannot be ", declaredType(indices), " with ", batchAxes, " batch axes");
  }
  std::vector<IndexEntry> entries;
  for (int64_t axis = 0; axis < batchAxes; ++axis) {
    entries.emplace_back(positionsAlong(indices, axis, indices.rank() - 2 - axis));
  }
  for (int64_t i = 0; i < count; ++i) entries.emplace_back(select(indices, -1, i));
  return entries;
}

ScatterReduction reductionOf(const Node& n) {
  return static_cast<ScatterReduction>(n.choice("reduction", {"none", "add", "mul", "max", "min"}));
}

VARP scatterElements(const Node& n) {
  return scatter(n.input(0), n.integer("axis", 0), n.input(1), n.input(2), reductionOf(n));
}

VARP scatterSlices(const Node& n) {
  const VARP& x = n.input(0);
  const std::vector<IndexEntry> entries = coordinatesIn(n.input(1));
  const ScatterReduction reduction = reductionOf(n);
  if (reduction <= ScatterReduction::Sum) {
    return indexPut(x, entries, n.input(2), reduction == ScatterReduction::Sum);
  }
  const VARP positions = index(reshaped(countTo(prod(shapeOf(x))), {shapeOf(x)}), entries);
  return reshaped(scatter(flatten(x), 0, flatten(positions), flatten(n.input(2)), reduction), {shapeOf(x)});
}

/// Writes each sample's update into a cache, from that sample's own position on.
VARP scatterIntoCache(const Node& n) {
  const VARP& cache = n.input(0);
  const VARP& update = n.inputOfRank(1, cache.rank());
  const int axis = n.axis(cache, -2);
  VARP positions = positionsAlong(update, axis, cache.rank() - 1 - axis);
  if (n.has(2)) positions = positions + withTrailingAxes(n.inputOfRank(2, 1), cache.rank() - 1);
  if (n.choice("mode", {"linear", "circular"}) == 1) positions = remainder(positions, sizeOf(cache, axis));
  return scatter(cache, axis, expanded(positions, {shapeOf(update)}), update);
}

VARP compress(const Node& n) {
  const VARP kept = flatten(nonzero(n.inputOfRank(1, 1)));
  return n.hasAttribute("axis") ? take(n.input(0), kept, n.integer("axis")) : take(flatten(n.input(0)), kept);
}

VARP oneHotOf(const Node& n) {
  const VARP depth = cast(asScalar(n.input(1)), DType::Int64);
  const int axis = normalizeAxis(n.integer("axis", -1), n.input(0).rank() + 1);
  VARP labels = unsqueeze(cast(n.input(0), DType::Int64), {axis});
  if (n.opset() >= 11) labels = where(labels < 0, labels + depth, labels);
  const VARP isOn = equal(labels, withTrailingAxes(countTo(depth), labels.rank() - 1 - axis));
  const VARP& values = n.setting(2);
  return where(isOn, select(values, 0, 1), select(values, 0, 0));
}

VARP reverseSequences(const Node& n) {
  const VARP& x = n.input(0);
  const int time = normalizeAxis(n.integer("time_axis", 0), x.rank());
  const int batch = normalizeAxis(n.integer("batch_axis", 1), x.rank());
  const VARP steps = positionsAlong(x, time, x.rank() - 1 - time);
  const VARP lengths = withTrailingAxes(n.inputOfRank(1, 1), x.rank() - 1 - batch);
  return gather(x, time, expanded(where(steps < lengths, lengths - 1 - steps, steps), {shapeOf(x)}));
}

VARPS uniqueOf(const Node& n) {
  const std::optional<int64_t> axis =
      n.hasAttribute("axis") ? std::optional(n.integer("axis")) : std::nullopt;
  const UniqueResult found = unique(n.input(0), axis, n.flag("sorted", true));
  return {found.values, found.indices, found.inverse, found.counts};
}

/// Rows of (image, class, box).
VARP suppressNonMaxima(const Node& n) {
  VARP boxes = n.inputOfRank(0, 3);
  const VARP& scores = n.inputOfRank(1, 3);
  if (n.flag("center_point_box")) {
    const VARPS parts = split(boxes, {2, 2}, -1);
    boxes = concat({parts[0] - parts[1] / 2, parts[0] + parts[1] / 2}, -1);
  }
  const VARP limit = n.has(2) ? maximum(n.input(2), 0) : scalar(0);
  const VARP overlap = n.has(3) ? n.setting(3) : scalar(0.0);
  OpCall call(Op::NonMaxSuppression, {boxes, scores});
  call.real("threshold", overlap).integer("limit", limit);
  if (n.has(4)) call.real("floor", n.setting(4));
  return call.output();
}

}  // namespace

ConverterRows indexingConverters() {
  return {
      {"Gather", [](const Node& n) { return take(n.input(0), n.input(1), n.integer("axis", 0)); }},
      {"GatherElements", [](const Node& n) { return gather(n.input(0), n.integer("axis", 0), n.input(1)); }},
      {"GatherND",
       [](const Node& n) {
         return index(n.input(0), coordinatesIn(n.input(1), n.integer("batch_dims", 0)));
       }},
      {"OneHot", oneHotOf},
      {"ReverseSequence", reverseSequences},
      {"Scatter", scatterElements},
      {"ScatterElements", scatterElements},
      {"ScatterND", scatterSlices},
      {"TensorScatter", scatterIntoCache},

      {"Compress", compress},
      {"NonMaxSuppression", suppressNonMaxima},
      {"NonZero", [](const Node& n) { return transpose(nonzero(n.input(0))); }},
      {"Unique", uniqueOf},
  };
}

}  // namespace lz::onnx_reader
