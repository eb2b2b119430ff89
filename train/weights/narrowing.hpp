// The forms of `narrowWeights` and `widenWeights` that loaders and adapters need.
#pragma once

#include "lazulite/narrow.hpp"
#include "train/weights/sites.hpp"

namespace lz {

/// Takes each weight from `stored`, by path and in any floating dtype, instead of from the model, whose own
/// contents are never read. The entries that it has used, under all their names, are removed.
int64_t narrowWeights(Module& model, const NarrowOptions& options, TensorMap& stored);

/// `sites` must hold every use of the weights among them.
void widenSites(const WeightSites& sites);

}  // namespace lz
