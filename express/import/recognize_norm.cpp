// Layer norm and RMS norm: x, centred or not, over the root of its mean square plus an epsilon.
#include <algorithm>

#include "core/ops/reduction.hpp"
#include "express/import/passes.hpp"

namespace lz {
namespace {

/// A mean that keeps its axes.
struct Mean {
  ValueId operand;
  Ints axes;
};

std::optional<Mean> meanOf(const GraphEditor& graph, ValueId id) {
  const Instruction* mean = graph.definition(id, Op::Mean);
  if (mean == nullptr || mean->inputs.size() != 1 || !mean->attributes.flag("keep_dims")) return {};
  Ints axes = reducedAxes(mean->attributes, graph.rankOf(id));
  std::ranges::sort(axes);
  return Mean{mean->inputs[0], std::move(axes)};
}

ValueId underRoot(const GraphEditor& graph, ValueId id) {
  if (const Instruction* root = graph.definition(id, Op::Sqrt)) return root->inputs[0];
  const Instruction* power = graph.definition(id, Op::Pow);
  return power != nullptr && graph.number(power->inputs[1]) == 0.5 ? power->inputs[0] : kNoValue;
}

ValueId underInverseRoot(const GraphEditor& graph, ValueId id) {
  if (const Instruction* power = graph.definition(id, Op::Pow)) {
    return graph.number(power->inputs[1]) == -0.5 ? power->inputs[0] : kNoValue;
  }
  const Instruction* inverse = graph.definition(id, Op::Divide);
  if (inverse == nullptr || graph.number(inverse->inputs[0]) != 1) return kNoValue;
  return underRoot(graph, inverse->inputs[1]);
}

ValueId standardized(GraphEditor& graph, ValueId x, ValueId spread) {
  const Instruction* sum = graph.definition(spread, Op::Add);
  if (sum == nullptr) return kNoValue;
  const int side = graph.number(sum->inputs[1]) ? 1 : 0;
  const std::optional<double> epsilon = graph.number(sum->inputs[side]);
  const std::optional<Mean> variance = meanOf(graph, sum->inputs[1 - side]);
  if (!epsilon || !variance || variance->axes.empty()) return kNoValue;
  const Instruction* square = graph.definition(variance->operand, Op::Multiply);
  if (square == nullptr || !graph.same(square->inputs[0], x) || !graph.same(square->inputs[1], x)) {
    return kNoValue;
  }

  const Instruction* centering = graph.definition(x, Op::Subtract);
  const std::optional<Mean> mean = centering != nullptr ? meanOf(graph, centering->inputs[1]) : std::nullopt;
  const bool center = mean && mean->axes == variance->axes && graph.same(mean->operand, centering->inputs[0]);
  return graph.append(Op::Standardize, {center ? mean->operand : x},
                      {{"axes", variance->axes}, {"epsilon", *epsilon}, {"center", center}});
}

}  // namespace

ValueId recognizeNorm(GraphEditor& graph, const Instruction& instruction) {
  const ValueIds& in = instruction.inputs;
  if (instruction.op == Op::Divide) return standardized(graph, in[0], underRoot(graph, in[1]));
  if (instruction.op != Op::Multiply) return kNoValue;
  const ValueId found = standardized(graph, in[0], underInverseRoot(graph, in[1]));
  return found != kNoValue ? found : standardized(graph, in[1], underInverseRoot(graph, in[0]));
}

}  // namespace lz
