// The forms of `narrowWeights` and `widenWeights` that loaders, adapters and `quantize` need.
#pragma once

#include "lazulite/narrow.hpp"
#include "train/weights/sites.hpp"

namespace lz {

/// Takes each weight out of `stored`, where it has its first path, its shape and any floating dtype. The
/// model's own contents are never read, and a weight that `stored` lacks is left alone.
int64_t narrowWeights(Module& model, const NarrowOptions& options, TensorMap& stored);

/// Every use of the weights that `options` chooses, so that tied ones change together. Throws if there is
/// none.
WeightSites sitesToNarrow(Module& model, const NarrowOptions& options);
/// Gives those weights the format and the groups of `options`.
int64_t narrowSites(const WeightSites& sites, const NarrowOptions& options);

/// `sites` must hold every use of the weights among them.
void widenSites(const WeightSites& sites);

}  // namespace lz
