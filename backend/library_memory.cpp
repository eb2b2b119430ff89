#include "backend/library_memory.hpp"

#include <pthread.h>
#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <condition_variable>
#include <memory>
#include <mutex>

#include "core/out_of_memory.hpp"

// NOLINTBEGIN(readability-identifier-naming): OpenBLAS exports these without a header. Another BLAS has
// neither.
extern "C" [[gnu::weak]] void* blas_memory_alloc(int position);
extern "C" [[gnu::weak]] void blas_memory_free(void* buffer);
// NOLINTEND(readability-identifier-naming)

namespace lz {
namespace {

/// A thread's stack follows the limit on the main one, and the OpenMP runtime keeps a little beside it.
size_t bytesPerThread() {
  constexpr rlim_t kMegabyte = 1 << 20;
  rlimit stack{};
  ::getrlimit(RLIMIT_STACK, &stack);
  return std::clamp(stack.rlim_cur, 8 * kMegabyte, 64 * kMegabyte) + 2 * kMegabyte;
}

/// OpenBLAS maps a buffer whenever all that it has are in use, and keeps it.
struct BlasBuffers {
  /// Called when none is in use. To hold them all and one more is the only way to be sure of a new one.
  void grow() {
    constexpr size_t kBufferBytes = size_t{132} << 20;
    if (!hasRoomFor(kBufferBytes)) return;
    std::array<void*, kMost> held{};
    for (int i = 0; i <= owned; ++i) held[i] = blas_memory_alloc(0);
    for (int i = 0; i <= owned; ++i) blas_memory_free(held[i]);
    ++owned;
  }

  /// Its table has about this many places. More threads than that take their chance.
  static constexpr int kMost = 48;

  std::mutex mutex;
  std::condition_variable changed;
  int owned = 0;
  int inUse = 0;
  bool isGrowing = false;
};

BlasBuffers& blasBuffers() {
  static BlasBuffers* const all = [] {
    auto* made = new BlasBuffers;
    // A child has none of the threads that were using them.
    pthread_atfork(nullptr, nullptr, [] { std::construct_at(&blasBuffers()); });
    return made;
  }();
  return *all;
}

}  // namespace

bool startTeam(int threads) {
  thread_local int started = 1;
  if (threads <= started) return true;
  if (!hasRoomFor(static_cast<size_t>(threads - started) * bytesPerThread())) return false;
#pragma omp parallel num_threads(threads)
  {
    // Without a body, the compiler drops the region.
#pragma omp barrier
  }
  started = threads;
  return true;
}

BlasBuffer::BlasBuffer() {
  BlasBuffers& buffers = blasBuffers();
  std::unique_lock lock(buffers.mutex);
  buffers.changed.wait(lock, [&] { return !buffers.isGrowing; });
  if (blas_memory_alloc != nullptr && buffers.inUse == buffers.owned && buffers.owned < BlasBuffers::kMost) {
    buffers.isGrowing = true;
    buffers.changed.wait(lock, [&] { return buffers.inUse == 0; });
    buffers.grow();
    buffers.isGrowing = false;
    buffers.changed.notify_all();
    if (buffers.owned == 0) throw std::bad_alloc();
  }
  ++buffers.inUse;
}

BlasBuffer::~BlasBuffer() {
  BlasBuffers& buffers = blasBuffers();
  const std::scoped_lock lock(buffers.mutex);
  if (--buffers.inUse == 0) buffers.changed.notify_all();
}

}  // namespace lz
