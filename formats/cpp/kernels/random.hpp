// The runtime's stream of random numbers, so that one key gives the same dropout masks in both.
#pragma once

#include <type_traits>

#include "formats/cpp/kernels/vector.hpp"

namespace lz::portable {

/// SplitMix64's finaliser.
inline std::uint64_t scrambled(std::uint64_t x) {
  x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9;
  x = (x ^ x >> 27) * 0x94D049BB133111EB;
  return x ^ x >> 31;
}

/// MurmurHash3's.
inline std::uint32_t scrambled(std::uint32_t x) {
  x = (x ^ x >> 16) * 0x85EBCA6B;
  x = (x ^ x >> 13) * 0xC2B2AE35;
  return x ^ x >> 16;
}

/// Floats in [0, 1), or bools that are true where those would be under `probability`.
template <typename T>
[[gnu::noinline]] void drawUniform(std::uint64_t first, Size count, float probability,
                                   const std::int64_t* key, T* drawn) {
  constexpr Size kStretch = Size{1} << 14;
  const std::uint64_t seed = scrambled(static_cast<std::uint64_t>(*key) + std::uint64_t{0x9E3779B97F4A7C15});
  for (Size start = 0; start < count; start += kStretch) {
    const std::uint64_t secret = scrambled(seed + (first + start) / kStretch);
    for (Size i = 0, size = lesser(kStretch, count - start); i < size; ++i) {
      const std::uint32_t inner = scrambled(static_cast<std::uint32_t>(secret + i));
      const std::uint32_t word = scrambled(inner ^ static_cast<std::uint32_t>(secret >> 32));
      const float fraction = static_cast<float>(static_cast<std::int32_t>(word >> 8)) * 0x1p-24F;
      if constexpr (std::is_same_v<T, bool>) {
        drawn[start + i] = fraction < probability;
      } else {
        drawn[start + i] = fraction;
      }
    }
  }
}

}  // namespace lz::portable
