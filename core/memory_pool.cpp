#include "core/memory_pool.hpp"

#include <sys/mman.h>
#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <new>
#include <vector>

#include "core/fork_safe_mutex.hpp"
#include "core/out_of_memory.hpp"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

namespace lz {
namespace {

// From here on blocks are mapped directly, so that freeing one gives its pages back.
constexpr size_t kMappedBytes = size_t{128} << 10;
constexpr size_t kHugePageBytes = size_t{2} << 20;
// Idle tensor memory is trimmed to the first before the pool grows, and never passes the second.
constexpr size_t kIdleWhenGrowing = size_t{64} << 20;
constexpr size_t kMostIdle = size_t{1} << 30;
// Eight sizes to each doubling waste at most an eighth.
constexpr int kStepBits = 3;

#ifdef __SANITIZE_ADDRESS__
// AddressSanitizer guards only the heap, and must be told which part of a pooled block is in use.
bool isMapped(size_t /*bytes*/) { return false; }
MemoryBlock inUse(MemoryBlock block, size_t bytes) {
  ASAN_POISON_MEMORY_REGION(block.data, block.bytes);
  ASAN_UNPOISON_MEMORY_REGION(block.data, (bytes + kAlignment - 1) / kAlignment * kAlignment);
  return block;
}
#else
bool isMapped(size_t bytes) { return bytes >= kMappedBytes; }
MemoryBlock inUse(MemoryBlock block, size_t /*bytes*/) { return block; }
#endif

size_t roundedSize(size_t bytes) {
  if (bytes > SIZE_MAX / 4) throw std::bad_alloc();
  const size_t step = std::max(kAlignment, std::bit_floor(bytes) >> kStepBits);
  return std::max(kAlignment, (bytes + step - 1) / step * step);
}

size_t sizeClassOf(size_t roundedBytes) {
  const int exponent = static_cast<int>(std::bit_width(roundedBytes)) - 1;
  return (static_cast<size_t>(exponent - 1) << kStepBits) + (roundedBytes >> (exponent - kStepBits));
}

struct SizeClass {
  std::vector<MemoryBlock> idle;
  uint64_t lastUse = 0;
};

struct Pool {
  std::array<SizeClass, (64 << kStepBits)> classes;
  std::vector<MemoryBlock> arenas;
  /// Whether a second run has needed most of the newest arena.
  bool arenaIsInDemand = false;
  size_t idleBytes = 0;
  uint64_t clock = 0;
  int64_t systemAllocations = 0;
};

Pool& pool() {
  static auto* const instance = new Pool;  // outlives the tensors in static objects
  return *instance;
}

MemoryBlock allocateFromSystem(size_t bytes) {
  void* data = isMapped(bytes) ? mapPages(bytes) : std::aligned_alloc(kAlignment, bytes);
  if (data == nullptr && gaveBackIdleMemory()) data = std::aligned_alloc(kAlignment, bytes);
  if (data == nullptr) throw std::bad_alloc();
#ifdef MADV_HUGEPAGE
  if (bytes >= kHugePageBytes) madvise(data, bytes, MADV_HUGEPAGE);
#endif
  ++pool().systemAllocations;
  return {static_cast<std::byte*>(data), bytes};
}

void freeToSystem(MemoryBlock block) {
  if (isMapped(block.bytes)) {
    munmap(block.data, block.bytes);
  } else {
    std::free(block.data);
  }
}

/// Destructors come here, so a list that cannot grow must not throw.
bool keepIdle(std::vector<MemoryBlock>& idle, MemoryBlock block) {
  try {
    idle.push_back(inUse(block, 0));
    return true;
  } catch (const std::bad_alloc&) {
    freeToSystem(block);
    return false;
  }
}

void trimIdleTensorsTo(size_t bytes) {
  while (pool().idleBytes > bytes) {
    SizeClass& stalest = *std::min_element(
        pool().classes.begin(), pool().classes.end(), [](const SizeClass& a, const SizeClass& b) {
          return std::pair(a.idle.empty(), a.lastUse) < std::pair(b.idle.empty(), b.lastUse);
        });
    for (; !stalest.idle.empty() && pool().idleBytes > bytes; stalest.idle.pop_back()) {
      pool().idleBytes -= stalest.idle.back().bytes;
      freeToSystem(stalest.idle.back());
    }
  }
}

void freeIdleArenas() {
  for (const MemoryBlock& arena : pool().arenas) freeToSystem(arena);
  pool().arenas.clear();
}

}  // namespace

MemoryBlock takeTensorMemory(size_t neededBytes) {
  const size_t bytes = roundedSize(neededBytes);
  const Lock lock(LockRank::Memory);
  SizeClass& sizeClass = pool().classes[sizeClassOf(bytes)];
  sizeClass.lastUse = ++pool().clock;
  if (sizeClass.idle.empty()) {
    trimIdleTensorsTo(kIdleWhenGrowing);
    // Or the arena that initialised a large table would serve, and stay resident, ever after.
    const auto isLarge = [](const MemoryBlock& arena) { return arena.bytes > kIdleWhenGrowing; };
    if (bytes >= kHugePageBytes && !pool().arenaIsInDemand && std::ranges::any_of(pool().arenas, isLarge))
      freeIdleArenas();
    return inUse(allocateFromSystem(bytes), neededBytes);
  }
  const MemoryBlock block = sizeClass.idle.back();
  sizeClass.idle.pop_back();
  pool().idleBytes -= bytes;
  return inUse(block, neededBytes);
}

void returnTensorMemory(MemoryBlock block) {
  const Lock lock(LockRank::Memory);
  if (keepIdle(pool().classes[sizeClassOf(block.bytes)].idle, block)) pool().idleBytes += block.bytes;
  trimIdleTensorsTo(kMostIdle);
}

MemoryBlock takeArena(size_t bytes) {
  const Lock lock(LockRank::Memory);
  std::vector<MemoryBlock>& idle = pool().arenas;
  auto best = idle.end();
  for (auto arena = idle.begin(); arena != idle.end(); ++arena) {
    if (arena->bytes >= bytes && (best == idle.end() || arena->bytes < best->bytes)) best = arena;
  }
  if (best == idle.end()) {
    freeIdleArenas();
    pool().arenaIsInDemand = false;
    return inUse(allocateFromSystem(roundedSize(std::max(bytes, kMappedBytes))), bytes);
  }
  const MemoryBlock block = *best;
  pool().arenaIsInDemand |= bytes > block.bytes / 2;
  idle.erase(best);
  return inUse(block, bytes);
}

void returnArena(MemoryBlock block) {
  const Lock lock(LockRank::Memory);
  keepIdle(pool().arenas, block);
}

void releaseIdleMemory() {
  const Lock lock(LockRank::Memory);
  trimIdleTensorsTo(0);
  freeIdleArenas();
}

bool gaveBackIdleMemory() {
  const Lock lock(LockRank::Memory);
  const bool hadAny = pool().idleBytes > 0 || !pool().arenas.empty();
  releaseIdleMemory();
  return hadAny;
}

int64_t systemAllocationCount() {
  const Lock lock(LockRank::Memory);
  return pool().systemAllocations;
}

}  // namespace lz
