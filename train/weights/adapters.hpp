// Puts adapters with given factors on a model: what `addLora` and the reader of PEFT's format share.
#pragma once

#include "train/weights/layer_weights.hpp"

namespace lz {

/// The shapes of the first and the second factor.
std::pair<Shape, Shape> factorShapes(const WeightSite& site, int64_t rank);
/// Adapters of half-precision and narrow weights are float32.
inline DType factorType(const WeightSite& site) { return promote(site.stored.dtype(), DType::Float32); }

/// Throws for settings that make no sense.
void requireLoraSettings(int64_t rank, double alpha, double dropout);

/// `sites` are in the order of `weightSites`, and have no adapters yet.
void attachAdapters(const WeightSites& sites, const std::function<Adapter(const WeightSite&)>& adapterOf);

/// Freezes all but the adapters and `others`.
void trainOnlyAdapters(Module& model, const VARPS& others);

}  // namespace lz
