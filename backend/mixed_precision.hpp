// Whether a contraction for which bfloat16 was asked gets it, and from whom.
#pragma once

#include "backend/kernel.hpp"

namespace lz {

enum class BFloat16Unit : uint8_t {
  /// It stays float32, which is faster here.
  None,
  /// `gemmInBFloat16`, which takes epilogues and makes no copy of a whole tensor.
  Ours,
  /// oneDNN's vector kernels.
  OneDnnVectors,
  /// oneDNN on Intel's matrix unit, which is several times as fast as any vector kernel.
  OneDnnTiles,
};

/// The unit for a float32 contraction whose narrowest dimension is `channels` wide. With the environment
/// variable LAZULITE_EMULATE_BF16=1, a CPU without the instructions rounds like one with them, slowly.
BFloat16Unit bfloat16UnitFor(const KernelRequest& request, int64_t channels);

}  // namespace lz
