// Tensor and arena memory: taken from the system once, then used again.
#pragma once

#include <cstddef>
#include <cstdint>

namespace lz {

inline constexpr size_t kAlignment = 64;

struct MemoryBlock {
  std::byte* data = nullptr;
  size_t bytes = 0;
};

MemoryBlock takeTensorMemory(size_t bytes);
void returnTensorMemory(MemoryBlock block);

/// Any idle arena that is large enough will do, so plans that run one after another share one.
MemoryBlock takeArena(size_t bytes);
void returnArena(MemoryBlock block);

void releaseIdleMemory();
int64_t systemAllocationCount();

}  // namespace lz
