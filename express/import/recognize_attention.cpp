// Attention: a softmax over scaled and masked products of queries and keys, times the values.
#include <algorithm>
#include <limits>

#include "core/shape_math.hpp"
#include "express/import/passes.hpp"

namespace lz {
namespace {

constexpr double kNever = -std::numeric_limits<double>::infinity();
/// A score at or below this gets no weight beside a real one.
constexpr double kHighestFill = -1e9;
constexpr int kMostMasks = 3;

/// Scores that `condition` keeps or replaces by a very low `value`.
struct Fill {
  ValueId condition = kNoValue;
  bool keepsWhereTrue = true;
  double value = 0;
};

struct Scores {
  const Instruction* product = nullptr;
  double scale = 1;
  ValueIds added = {};
  std::vector<Fill> fills = {};
};

/// What `id` is a multiple of. The factor goes into `scale`.
ValueId unscaled(const GraphEditor& graph, ValueId id, double& scale) {
  for (int length = 0; length < kLongestChain; ++length) {
    const Instruction* step = graph.definition(id);
    if (step == nullptr || (step->op != Op::Multiply && step->op != Op::Divide)) break;
    const int side = step->op == Op::Multiply && graph.number(step->inputs[0]) ? 0 : 1;
    const std::optional<double> number = graph.number(step->inputs[side]);
    if (!number) break;
    scale *= step->op == Op::Multiply ? *number : 1 / *number;
    id = step->inputs[1 - side];
  }
  return id;
}

// NOLINTNEXTLINE(misc-no-recursion): `masksLeft` deep
std::optional<Scores> scoresOf(const GraphEditor& graph, ValueId id, int masksLeft = kMostMasks) {
  Scores plain;
  plain.product = graph.definition(unscaled(graph, id, plain.scale), Op::MatMul);
  if (plain.product != nullptr) return plain;
  const Instruction* step = graph.definition(id);
  if (masksLeft == 0 || step == nullptr || (step->op != Op::Add && step->op != Op::Where)) return {};
  const int first = step->op == Op::Where ? 1 : 0;
  for (const int side : {0, 1}) {
    std::optional<Scores> scores = scoresOf(graph, step->inputs[first + side], masksLeft - 1);
    if (!scores) continue;
    const ValueId other = step->inputs[first + 1 - side];
    if (step->op == Op::Add) {
      scores->added.push_back(other);
      return scores;
    }
    if (const double fill = graph.number(other).value_or(0); fill <= kHighestFill) {
      scores->fills.push_back({step->inputs[0], side == 0, fill});
      return scores;
    }
  }
  return {};
}

/// Exporters write `where(isNan(p), 0, p)` for rows that see no key, which our attention gives anyway.
ValueId withoutNanGuard(const GraphEditor& graph, ValueId id) {
  const Instruction* choice = graph.definition(id, Op::Where);
  if (choice == nullptr || graph.number(choice->inputs[1]) != 0) return id;
  const ValueId weights = choice->inputs[2];
  const Instruction* test = graph.definition(choice->inputs[0], Op::NotEqual);
  return test != nullptr && test->inputs == ValueIds{weights, weights} ? weights : id;
}

/// The source of a reshape to three axes, a transposition of the last two, and a reshape back.
ValueId underFlatTransposition(GraphEditor& graph, ValueId id) {
  const Instruction* outer = graph.definition(id, Op::Reshape);
  const Instruction* swap = outer != nullptr ? graph.definition(outer->inputs[0], Op::Transpose) : nullptr;
  if (swap == nullptr || swap->attributes.ints("order") != Ints{0, 2, 1}) return kNoValue;
  const Instruction* inner = graph.definition(swap->inputs[0], Op::Reshape);
  if (inner == nullptr) return kNoValue;
  const Sizes source = graph.sizes().shapeOf(inner->inputs[0]);
  const Sizes flat = graph.sizes().shapeOf(swap->inputs[0]);
  Sizes result = graph.sizes().shapeOf(id);
  std::swap(result.back(), result.end()[-2]);
  return result == source && std::equal(flat.begin() + 1, flat.end(), source.end() - 2) ? inner->inputs[0]
                                                                                        : kNoValue;
}

ValueId transposed(GraphEditor& graph, ValueId id) {
  if (const ValueId source = underFlatTransposition(graph, id); source != kNoValue) return source;
  const Instruction* inner = graph.definition(id, Op::Transpose);
  const Ints unchanged = allAxes(graph.rankOf(id));
  Ints order = inner != nullptr ? inner->attributes.ints("order") : unchanged;
  std::swap(order.back(), order.end()[-2]);
  const ValueId source = inner != nullptr ? inner->inputs[0] : id;
  return order == unchanged ? source : graph.append(Op::Transpose, {source}, {{"order", order}});
}

/// For [batch, heads, keys, size] in which each head of another tensor is repeated, that tensor.
ValueId beforeRepeatingHeads(GraphEditor& graph, ValueId id) {
  const Instruction* join = graph.definition(id, Op::Reshape);
  const Instruction* repeat = join != nullptr ? graph.definition(join->inputs[0], Op::Expand) : nullptr;
  const Instruction* view = repeat != nullptr ? graph.definition(repeat->inputs[0], Op::Unsqueeze) : nullptr;
  if (view == nullptr || graph.rankOf(id) != 4 || graph.rankOf(view->inputs[0]) != 4) return kNoValue;
  Sizes shape = graph.sizes().shapeOf(view->inputs[0]);
  Sizes repeated = graph.sizes().shapeOf(join->inputs[0]);
  Sizes joined = graph.sizes().shapeOf(id);
  if (repeated.size() != 5) return kNoValue;
  // With the other sizes the same, the heads can only be the product of the two axes that they join.
  joined[1] = shape[1];
  repeated[2] = {1};
  const bool keepsOtherAxes = joined == shape;
  shape.insert(shape.begin() + 2, {1});
  return keepsOtherAxes && repeated == shape && graph.sizes().shapeOf(repeat->inputs[0]) == shape
             ? view->inputs[0]
             : kNoValue;
}

/// Our attention lets several query heads share a key head.
void shareHeads(GraphEditor& graph, ValueId query, ValueId& key, ValueId& value) {
  const ValueId keys = beforeRepeatingHeads(graph, key);
  const ValueId values = beforeRepeatingHeads(graph, value);
  if (keys == kNoValue || values == kNoValue || graph.rankOf(query) != 4) return;
  const auto heads = [&](ValueId id) { return graph.sizes().shapeOf(id)[1]; };
  if (heads(keys) != heads(values) || heads(query) != heads(key) || heads(query) != heads(value)) return;
  key = keys;
  value = values;
}

/// One mask to add, or `kNoValue`. A row that is filled throughout has equal weights and passes no gradient
/// to its query or the keys, which holds for an added mask once that query is zero.
ValueId joinedMask(GraphEditor& graph, const Scores& scores, ValueId& query) {
  ValueIds masks = scores.added;
  for (const auto& [condition, keepsWhereTrue, value] : scores.fills) {
    ValueIds operands = {condition, graph.addNumber(0, query), graph.addNumber(value, query)};
    if (!keepsWhereTrue) std::swap(operands[1], operands[2]);
    masks.push_back(graph.append(Op::Where, operands));
    if (value == kNever) continue;
    const ValueId best = graph.append(Op::Max, {masks.back()}, {{"axes", Ints{-1}}, {"keep_dims", true}});
    const ValueId zero = graph.addNumber(0, query);
    query = graph.append(Op::Where, {graph.append(Op::Equal, {best, zero}), query, zero});
  }
  ValueId joined = kNoValue;
  for (const ValueId mask : masks) joined = joined == kNoValue ? mask : graph.append(Op::Add, {joined, mask});
  return joined;
}

/// A mask of our attention cannot add axes or sizes to the scores.
bool masksKeepShape(GraphEditor& graph, ValueId product, ValueId masked) {
  const Shape before = graph.sizes().knownShapeOf(product);
  const Shape after = graph.sizes().knownShapeOf(masked);
  return std::ranges::equal(before, after, [](int64_t a, int64_t b) { return a == b || a == kFree; });
}

}  // namespace

ValueId recognizeAttention(GraphEditor& graph, const Instruction& instruction) {
  if (instruction.op != Op::MatMul || instruction.attributes.flag("transpose_a")) return kNoValue;
  const Instruction* dropout = graph.definition(instruction.inputs[0], Op::Dropout);
  const ValueId weights = withoutNanGuard(graph, (dropout != nullptr ? *dropout : instruction).inputs[0]);
  const Instruction* softmax = graph.definition(weights, Op::Softmax);
  const int rank = graph.rankOf(weights);
  if (softmax == nullptr || normalizeAxis(softmax->attributes.integer("axis"), rank) != rank - 1 ||
      (dropout != nullptr && dropout->attributes.integer("mask_rank") != rank)) {
    return kNoValue;
  }
  std::optional<Scores> scores = scoresOf(graph, softmax->inputs[0]);
  if (!scores || scores->product->attributes.flag("transpose_a") ||
      !masksKeepShape(graph, scores->product->outputs[0], weights)) {
    return kNoValue;
  }
  const bool fillsFinitely =
      std::ranges::any_of(scores->fills, [](const Fill& f) { return f.value != kNever; });
  if (fillsFinitely && scores->fills.size() + scores->added.size() > 1) return kNoValue;

  ValueId query = unscaled(graph, scores->product->inputs[0], scores->scale);
  ValueId key = unscaled(graph, scores->product->inputs[1], scores->scale);
  if (graph.rankOf(key) < 2) return kNoValue;
  if (!scores->product->attributes.flag("transpose_b")) key = transposed(graph, key);
  ValueId value = instruction.inputs[1];
  if (instruction.attributes.flag("transpose_b")) value = transposed(graph, value);
  shareHeads(graph, query, key, value);
  const ValueId mask = joinedMask(graph, *scores, query);
  ValueIds operands = {query, key, value};
  if (mask != kNoValue) operands.push_back(mask);
  return graph.append(Op::Attention, operands,
                      {{"causal", false},
                       {"dropout", dropout != nullptr ? dropout->attributes.real("p") : 0.0},
                       {"training", dropout != nullptr && dropout->attributes.flag("training")},
                       {"scale", scores->scale}});
}

}  // namespace lz
