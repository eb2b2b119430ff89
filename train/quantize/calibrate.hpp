// Finds the ranges of a model's activations by running it on samples.
#pragma once

#include "lazulite/quantize.hpp"
#include "train/quantize/layers.hpp"

namespace lz {

/// 256 evenly spaced numbers, one of which is 0.
struct ByteGrid {
  /// It reaches from `low` to `high`, or further to take in 0.
  ByteGrid(double low, double high);
  /// The nearest of them.
  VARP rounded(const VARP& x) const;

  double scale;
  double zero;
};

/// `measured` holds values of the eval graph.
std::map<RangeKey, ByteGrid> calibrate(const Model& model, const std::map<RangeKey, ValueId>& measured,
                                       const SampleBatches& samples, Calibration method);

}  // namespace lz
