// Scaled dot-product attention and rotary position embeddings.
#pragma once

#include <optional>

#include "lazulite/varp.hpp"

namespace lz {

struct AttentionOptions {
  /// Broadcasts to [..., heads, queries, keys]. A bool mask is true where a query may look; a floating-point
  /// one is added to the scores.
  VARP mask = {};
  /// Query `i` sees keys 0 to `i` only.
  bool causal = false;
  /// The probability of dropping each attention weight, in training.
  double dropout = 0;
  bool training = true;
  /// Multiplies the scores. The default is one over the square root of the queries' last size.
  std::optional<double> scale = {};
};

/// `query` is [..., heads, queries, size], `key` [..., key heads, keys, size] and `value`
/// [..., key heads, keys, value size]. Leading axes broadcast, and each key head serves an equal run of query
/// heads. A query that may see no key gives zeros.
VARP attention(const VARP& query, const VARP& key, const VARP& value, const AttentionOptions& options = {});

/// Rotates pairs of the first 2n features of `x`, and leaves the rest. `cos` and `sin` broadcast to
/// [..., n]. Feature `i` pairs with `i + n`, or with its neighbour if `interleaved`.
VARP rotary(const VARP& x, const VARP& cos, const VARP& sin, bool interleaved = false);
/// The float32 angles [positions..., size / 2] whose cosines and sines `rotary` takes.
VARP rotaryAngles(const VARP& positions, int64_t size, double base = 10000);

}  // namespace lz
