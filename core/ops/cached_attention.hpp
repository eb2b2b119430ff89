// The operands of causal attention over a key-value cache. Only a decoder's plan has this op.
#pragma once

#include <cstdint>

namespace lz {

/// `Op::CachedAttention` takes the query [1, heads, tokens, size], the key and the value [1, key heads,
/// tokens, size], rising int64 positions [tokens], and the cache [2, key heads, capacity, size]. It stores
/// each key and value at its position, and lets each query see the cache up to its own. It gives the result
/// and the cache.
///
/// How a head's part of the cache is laid out is the kernel's affair, but a larger cache starts as a smaller
/// one does.
struct CachedAttention {
  enum Input : uint8_t { kQuery, kKey, kValue, kPositions, kCache };
  enum Output : uint8_t { kResult, kNextCache };

  /// The capacity is a multiple of this.
  static constexpr int64_t kCapacityStep = 64;
};

}  // namespace lz
