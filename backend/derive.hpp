// Folds and packs a plan's weights, once for each version of them.
#pragma once

#include "backend/plan.hpp"

namespace lz {

/// Fills the blocks of the plan's derived tensors from those of its inputs and constants.
void deriveWeights(const Plan& plan, std::vector<StoragePtr>& blocks);

}  // namespace lz
