// Places buffers in one arena, so that those that are never alive together share memory.
#pragma once

#include <cstddef>
#include <vector>

namespace lz {

/// A buffer that is alive from step `first` to step `last`, both included.
struct Lifetime {
  size_t bytes = 0;
  int first = 0;
  int last = 0;
};

struct MemoryPlan {
  /// For each buffer; a multiple of `kAlignment`.
  std::vector<size_t> offsets;
  size_t arenaBytes = 0;
};

/// `buffers` are ordered by their first step.
MemoryPlan planMemory(const std::vector<Lifetime>& buffers);
/// The same for an arena whose size matters more than the time to plan it, or what is still in cache.
/// Buffers may touch.
MemoryPlan planSmallestMemory(std::vector<Lifetime> buffers);
/// No plan can be smaller.
size_t mostBytesAlive(const std::vector<Lifetime>& buffers);

}  // namespace lz
