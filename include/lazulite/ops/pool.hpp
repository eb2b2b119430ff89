// Pooling over the last 1, 2 or 3 axes of [N, C, spatial...] or [C, spatial...].
#pragma once

#include "lazulite/varp.hpp"

namespace lz {

/// Each list has one value for each pooled axis, or a single one for all of them.
struct MaxPoolOptions {
  /// Empty means the kernel's size.
  Ints stride = {};
  /// On both sides. With two values for each axis, it lists all the starts and then all the ends.
  Ints padding = {0};
  Ints dilation = {1};
  /// Keeps a last window that reaches past the end, unless it starts in the padding.
  bool ceilMode = false;
};

struct AveragePoolOptions {
  Ints stride = {};
  Ints padding = {0};
  Ints dilation = {1};
  bool ceilMode = false;
  /// Whether the padding counts toward a window's size.
  bool countIncludePad = true;
  /// Unless it is 0, it stands for every window's size.
  int64_t divisor = 0;
};

struct MaxPoolResult {
  VARP values;
  /// For each value, its int64 position among the flattened pooled axes. The first of equal maxima wins.
  VARP indices;
};

/// `kernel` has one size for each pooled axis. A window that holds a NaN gives NaN.
VARP maxPool(const VARP& x, const Ints& kernel, const MaxPoolOptions& options = {});
MaxPoolResult maxPoolWithIndices(const VARP& x, const Ints& kernel, const MaxPoolOptions& options = {});
VARP averagePool(const VARP& x, const Ints& kernel, const AveragePoolOptions& options = {});

/// `size` has the result's size for each pooled axis; -1 keeps that of `x`.
VARP adaptiveAveragePool(const VARP& x, const Ints& size);
VARP adaptiveMaxPool(const VARP& x, const Ints& size);
MaxPoolResult adaptiveMaxPoolWithIndices(const VARP& x, const Ints& size);

}  // namespace lz
