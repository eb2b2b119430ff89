// Rotary embeddings: x * cos + concat(-second half, first half) * sin, where both halves have the same
// angles.
#include <algorithm>

#include "core/ops/slicing.hpp"
#include "core/shape_math.hpp"
#include "express/import/passes.hpp"

namespace lz {
namespace {

bool isHalfOf(GraphEditor& graph, ValueId id, ValueId x, int which) {
  const Instruction* slice = graph.definition(id, Op::Slice);
  if (slice == nullptr || slice->inputs != ValueIds{x} || slice->attributes.ints("axes").size() != 1)
    return false;
  const Shape shape = graph.sizes().knownShapeOf(x);
  const Progression kept = resolveSlices(slice->attributes, shape).back();
  return kept.count > 0 && 2 * kept.count == shape.back() && kept.step == 1 &&
         kept.first == which * kept.count;
}

bool isRotated(GraphEditor& graph, ValueId id, ValueId x) {
  const Instruction* join = graph.definition(id, Op::Concat);
  const int rank = graph.rankOf(id);
  if (join == nullptr || join->inputs.size() != 2 ||
      normalizeAxis(join->attributes.integer("axis"), rank) != rank - 1) {
    return false;
  }
  const Instruction* negative = graph.definition(join->inputs[0], Op::Negative);
  return negative != nullptr && isHalfOf(graph, negative->inputs[0], x, 1) &&
         isHalfOf(graph, join->inputs[1], x, 0);
}

bool rowsRepeat(const Tensor& table) {
  const std::vector<double> values = table.toVector<double>();
  const int64_t half = table.shape().back() / 2;
  for (auto row = values.begin(); row != values.end(); row += 2 * half) {
    if (!std::equal(row, row + half, row + half)) return false;
  }
  return true;
}

/// The operand whose last axis the op passes on with each position treated alike, or `kNoValue`.
ValueId sourceOfRows(const GraphEditor& graph, const Instruction& step) {
  if (step.inputs.empty()) return kNoValue;
  const ValueId first = step.inputs[0];
  const int rank = graph.rankOf(first);
  switch (step.op) {
    case Op::Multiply:
      return graph.number(step.inputs[1]) ? first : graph.number(first) ? step.inputs[1] : kNoValue;
    case Op::Slice:
      return std::ranges::count(normalizeAxes(step.attributes.ints("axes"), rank), rank - 1) == 0 ? first
                                                                                                  : kNoValue;
    case Op::Take:
      return normalizeAxis(step.attributes.integer("axis"), rank) < rank - 1 ? first : kNoValue;
    case Op::Transpose:
      return rank > 0 && step.attributes.ints("order").back() == rank - 1 ? first : kNoValue;
    case Op::Cos:
    case Op::Sin:
    case Op::Cast:
    case Op::Expand:
      return first;
    default:
      return infoOf(step.op).opClass == OpClass::View ? first : kNoValue;
  }
}

/// Whether the last axis has `size` positions, of which the second half repeats the first.
bool halvesMatch(GraphEditor& graph, ValueId id, int64_t size) {
  for (int length = 0; length < kLongestChain; ++length) {
    if (id == kNoValue || graph.rankOf(id) == 0 || !graph.sizes().shapeOf(id).back().is(size)) return false;
    if (const Tensor table = graph.constant(id)) return rowsRepeat(table);
    const Instruction* step = graph.definition(id);
    if (step == nullptr) return false;
    if (step->op == Op::Concat) {
      return step->inputs.size() == 2 && graph.same(step->inputs[0], step->inputs[1]) &&
             graph.sizes().shapeOf(step->inputs[0]).back().is(size / 2);
    }
    id = sourceOfRows(graph, *step);
  }
  return false;
}

ValueId rotated(GraphEditor& graph, ValueId result, ValueId x, ValueId cosines, ValueId sines) {
  const Shape shape = graph.sizes().knownShapeOf(x);
  if (graph.sizes().knownShapeOf(result) != shape || !halvesMatch(graph, cosines, shape.back()) ||
      !halvesMatch(graph, sines, shape.back())) {
    return kNoValue;
  }
  const Attributes half = {
      {"starts", Ints{0}}, {"stops", Ints{shape.back() / 2}}, {"steps", Ints{1}}, {"axes", Ints{-1}}};
  return graph.append(Op::Rotary,
                      {x, graph.append(Op::Slice, {cosines}, half), graph.append(Op::Slice, {sines}, half)},
                      {{"interleaved", false}});
}

}  // namespace

ValueId recognizeRotary(GraphEditor& graph, const Instruction& instruction) {
  if (instruction.op != Op::Add) return kNoValue;
  // Each bit says which way round the operands of one of the three ops are.
  for (int order = 0; order < 8; ++order) {
    const Instruction* direct = graph.definition(instruction.inputs[order & 1], Op::Multiply);
    const Instruction* crossed = graph.definition(instruction.inputs[1 - (order & 1)], Op::Multiply);
    if (direct == nullptr || crossed == nullptr) return kNoValue;
    const int plain = (order >> 1) & 1;
    const int turned = order >> 2;
    if (isRotated(graph, crossed->inputs[turned], direct->inputs[plain])) {
      return rotated(graph, instruction.outputs[0], direct->inputs[plain], direct->inputs[1 - plain],
                     crossed->inputs[1 - turned]);
    }
  }
  return kNoValue;
}

}  // namespace lz
