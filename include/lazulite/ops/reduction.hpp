// Reductions. An empty list of axes means all of them.
#pragma once

#include "lazulite/varp.hpp"

namespace lz {

/// Integers and bools sum to int64.
VARP sum(const VARP& x, const Ints& axes = {}, bool keepDims = false);
VARP prod(const VARP& x, const Ints& axes = {}, bool keepDims = false);
VARP mean(const VARP& x, const Ints& axes = {}, bool keepDims = false);
/// Ties share the gradient equally.
VARP amax(const VARP& x, const Ints& axes = {}, bool keepDims = false);
VARP amin(const VARP& x, const Ints& axes = {}, bool keepDims = false);
VARP all(const VARP& x, const Ints& axes = {}, bool keepDims = false);
VARP any(const VARP& x, const Ints& axes = {}, bool keepDims = false);
/// Divides by the count less `correction`.
VARP variance(const VARP& x, const Ints& axes = {}, bool keepDims = false, double correction = 1);
VARP standardDeviation(const VARP& x, const Ints& axes = {}, bool keepDims = false, double correction = 1);
VARP logSumExp(const VARP& x, const Ints& axes = {}, bool keepDims = false);
/// The `p`-norm; `p` may be 0 or infinite.
VARP vectorNorm(const VARP& x, double p = 2, const Ints& axes = {}, bool keepDims = false);

VARP softmax(const VARP& x, int64_t axis = -1);
VARP logSoftmax(const VARP& x, int64_t axis = -1);

}  // namespace lz
