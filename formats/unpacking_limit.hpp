// How far a zip that holds a model may unpack.
#pragma once

#include <algorithm>
#include <cstdint>

namespace lz {

/// Trained weights hardly pack at all, and graphs in JSON about 40 times. Deflate could reach 1,000.
inline uint64_t mostUnpackedBytesOfModel(uint64_t packedBytes) {
  constexpr uint64_t kAlwaysAllowed = uint64_t{256} << 20;
  constexpr uint64_t kMostGrowth = 100;
  return std::max(kAlwaysAllowed, kMostGrowth * packedBytes);
}

}  // namespace lz
