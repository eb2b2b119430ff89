#include "express/op_rules.hpp"

#include <array>

#include "express/ops/narrow.hpp"
#include "express/ops/quantized.hpp"

namespace lz {

const OpRules& rulesOf(Op op) {
  static const auto table = [] {
    std::array<OpRules, static_cast<size_t>(Op::Count)> rules{};
    for (const auto family : {structureRules, controlFlowRules, customOpRules, unaryRules, binaryRules,
                              selectionRules, reshapeRules, reductionRules, normalizationRules, networkRules,
                              arrayRules, narrowRules, quantizedRules}) {
      for (const OpRules& row : family()) rules[static_cast<size_t>(row.op)] = row;
    }
    return rules;
  }();
  return table[static_cast<size_t>(op)];
}

Gradients zeroGradient(const Expr& /*node*/, const VARP& /*dy*/) { return {}; }

}  // namespace lz
