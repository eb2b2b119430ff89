// Ops that depend on the order of the elements along an axis. NaN counts as the largest value.
#pragma once

#include <optional>

#include "lazulite/varp.hpp"

namespace lz {

/// The first index of the largest element. Without an axis, into the flattened elements.
VARP argmax(const VARP& x, std::optional<int64_t> axis = {}, bool keepDims = false);
/// The first index of the smallest element, or of the first NaN.
VARP argmin(const VARP& x, std::optional<int64_t> axis = {}, bool keepDims = false);

struct ValuesAndIndices {
  VARP values;
  VARP indices;
};

/// `argmax` with its values. Unlike `amax`, only the chosen element gets the gradient.
ValuesAndIndices maxAlong(const VARP& x, int64_t axis, bool keepDims = false);
ValuesAndIndices minAlong(const VARP& x, int64_t axis, bool keepDims = false);

/// Stable: equal elements keep their order.
ValuesAndIndices sort(const VARP& x, int64_t axis = -1, bool descending = false);
VARP argsort(const VARP& x, int64_t axis = -1, bool descending = false);
/// The first `k` of the sorted elements.
ValuesAndIndices topk(const VARP& x, int64_t k, int64_t axis = -1, bool largest = true);
/// The same with `k` in an integer scalar.
ValuesAndIndices topkBy(const VARP& x, const VARP& k, int64_t axis = -1, bool largest = true);

struct CumulativeOptions {
  /// Leaves each element out of its own result.
  bool exclusive = false;
  /// Runs from the last element to the first.
  bool reverse = false;
};

/// Integers and bools give int64.
VARP cumsum(const VARP& x, int64_t axis, const CumulativeOptions& options = {});
VARP cumprod(const VARP& x, int64_t axis, const CumulativeOptions& options = {});

}  // namespace lz
