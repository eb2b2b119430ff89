// The rows of the op table, one function for each file in this folder.
#pragma once

#include <vector>

#include "core/op_table.hpp"

namespace lz {

using OpRows = std::vector<OpInfo>;

OpRows structureOps();
OpRows controlFlowOps();
OpRows elementwiseOps();
OpRows reshapeOps();
OpRows reductionOps();
OpRows normalizationOps();
/// Contractions, pooling, resampling and recurrences.
OpRows networkOps();
/// Movement, indexing, ordering and random ops, activations and losses.
OpRows arrayOps();

}  // namespace lz
