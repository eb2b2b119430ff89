// The changes that quantising makes to a model's graphs.
#pragma once

#include "train/quantize/calibrate.hpp"

namespace lz {

/// Rounds the tensors of `staticRoundingOf`, and with `weightsToo` those layers' weights.
Model withStaticRounding(const Model& model, const SlotNames& weights,
                         const std::map<RangeKey, ByteGrid>& grids, bool weightsToo);

/// Rounds those layers' inputs by the largest magnitude in each row or image.
Model withDynamicRounding(const Model& model, const SlotNames& weights);

/// Takes the rounding off the weights again, and lists them in `weights`.
Model withoutWeightRounding(const Model& model, SlotNames& weights);

/// The eval graph alone, with each batch norm that follows a convolution by one of `weights` folded into it.
Model withFoldedBatchNorms(Model model, const SlotNames& weights);

}  // namespace lz
