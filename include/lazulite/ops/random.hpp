// Random ops. Each call draws one key from the random state, and its result depends on that key alone:
// not on the thread count, nor on how often it is read.
#pragma once

#include "lazulite/varp.hpp"

namespace lz {

/// In [low, high).
VARP randomUniform(const Shape& shape, double low = 0, double high = 1, DType dtype = DType::Float32);
VARP randomNormal(const Shape& shape, double mean = 0, double deviation = 1, DType dtype = DType::Float32);
/// With the shape and dtype of `x`.
VARP randomUniformLike(const VARP& x, double low = 0, double high = 1);
VARP randomNormalLike(const VARP& x, double mean = 0, double deviation = 1);
/// In [low, high).
VARP randomIntegers(const Shape& shape, int64_t low, int64_t high, DType dtype = DType::Int64);
/// 0 to `count` - 1 in a random order.
VARP randomPermutation(int64_t count);
/// 1 with each element's probability, otherwise 0.
VARP bernoulli(const VARP& probabilities);

/// In training, zeroes each element with probability `p` and scales the others by 1 / (1 - p).
VARP dropout(const VARP& x, double p = 0.5, bool training = true);
/// The same for whole channels of [N, C, ...].
VARP channelDropout(const VARP& x, double p = 0.5, bool training = true);
/// The same for whole samples: stochastic depth.
VARP sampleDropout(const VARP& x, double p, bool training = true);

}  // namespace lz
