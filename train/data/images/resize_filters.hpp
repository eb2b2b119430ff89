// Which source pixels each resized pixel sums along one axis, and with what weights.
#pragma once

#include "train/data/images/resize.hpp"

namespace lz {

struct AxisResizing {
  int64_t from = 0;
  int64_t to = 0;
  Sampling sampling = Sampling::Bilinear;
  /// OpenCV averages areas only if the other axis does not grow either.
  bool bothShrink = false;

  /// Sets the weights of pixel `i`, which sum to 1, and returns the first source pixel that they are for.
  /// They may reach past the edges, where the edge's pixel stands in.
  int64_t weightsOf(int64_t i, std::vector<double>& weights) const;
};

}  // namespace lz
