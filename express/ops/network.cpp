// The rules of contractions, pooling, resampling and recurrences.
#include "express/ops/network.hpp"

#include "express/graph/backpropagate.hpp"
#include "express/graph/node.hpp"
#include "lazulite/grad.hpp"
#include "lazulite/ops/creation.hpp"
#include "lazulite/ops/reshape.hpp"

namespace lz {

VARPS pullBack(const std::function<VARPS(const VARPS&)>& function, VARPS operands, const VARPS& dys) {
  const GradMode differentiable(true);
  // Views cost nothing, and give each operand a node of its own.
  for (VARP& operand : operands) {
    operand = squeeze(unsqueeze(operand, {0}), {0});
    outputOf(operand).tracked = true;
  }
  VARPS gradients = backpropagate(function(operands), dys, operands);
  for (size_t i = 0; i < operands.size(); ++i) {
    if (!gradients[i]) gradients[i] = zerosLike(operands[i]);
  }
  return gradients;
}

RuleRows networkRules() {
  RuleRows rows;
  for (const auto family : {linalgRules, convRules, poolRules, einsumRules, resizeRules, gridSampleRules,
                            attentionRules, rotaryRules, recurrentRules}) {
    for (const OpRules& row : family()) rows.push_back(row);
  }
  return rows;
}

}  // namespace lz
