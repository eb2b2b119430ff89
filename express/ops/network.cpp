// The rules of contractions, pooling, resampling and recurrences.
#include "express/ops/network.hpp"

namespace lz {

RuleRows networkRules() {
  RuleRows rows;
  for (const auto family : {linalgRules, convRules, poolRules, einsumRules, resizeRules, gridSampleRules,
                            attentionRules, rotaryRules, recurrentRules}) {
    for (const OpRules& row : family()) rows.push_back(row);
  }
  return rows;
}

}  // namespace lz
