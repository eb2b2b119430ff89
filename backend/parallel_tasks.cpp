#include "backend/parallel_tasks.hpp"

#include <algorithm>
#include <array>
#include <atomic>

namespace lz {
namespace {

/// The tasks that are left of one share. Its owner takes from the front, so it keeps its data in its own
/// cache.
struct alignas(64) TaskQueue {
  struct alignas(8) Left {
    int32_t begin;
    int32_t end;
  };

  /// -1 if there is none.
  int32_t take(bool front) {
    const std::atomic_ref shared(left);
    Left now = shared.load(std::memory_order_relaxed);
    while (now.begin < now.end) {
      const Left next = front ? Left{now.begin + 1, now.end} : Left{now.begin, now.end - 1};
      if (shared.compare_exchange_weak(now, next, std::memory_order_relaxed))
        return front ? now.begin : next.end;
    }
    return -1;
  }

  Left left;
};

}  // namespace

void parallelTasks(int threads, int64_t count, FunctionRef<void(int, int64_t)> work) {
  constexpr int kMostQueues = 256;
  if (threads == 1 || count <= threads || threads > kMostQueues || count > INT32_MAX) {
    return parallelFor(threads, count, [&](int thread, Range share) {
      for (int64_t task = share.begin; task < share.end; ++task) work(thread, task);
    });
  }
  std::array<TaskQueue, kMostQueues> queues;  // NOLINT(*-member-init): only those set are read
  for (int thread = 0; thread < threads; ++thread) {
    const Range share = shareOf(count, threads, thread);
    queues[thread].left = {static_cast<int32_t>(share.begin), static_cast<int32_t>(share.end)};
  }
  parallelRun(threads, [&](int thread) {
    for (int offset = 0; offset < threads; ++offset) {
      TaskQueue& queue = queues[(thread + offset) % threads];
      for (int32_t task = queue.take(offset == 0); task >= 0; task = queue.take(offset == 0))
        work(thread, task);
    }
  });
}

Range pieceOf(Range share, int piece, int64_t unit) {
  // Enough for a core of little more than half the others' speed to keep up.
  constexpr std::array<int64_t, kPieces + 1> kFifths = {0, 3, 4, 5};
  const int64_t units = (share.size() + unit - 1) / unit;
  const auto cut = [&](int at) {
    return std::min(share.end, share.begin + (units * kFifths[at] + 2) / 5 * unit);
  };
  return {cut(piece), cut(piece + 1)};
}

void parallelPieces(int threads, int64_t count, bool inPieces, FunctionRef<void(int, int, Range)> work) {
  if (!inPieces || threads == 1)
    return parallelFor(threads, count, [&](int thread, Range share) { work(thread, thread, share); });
  parallelTasks(threads, int64_t{threads} * kPieces, [&](int thread, int64_t task) {
    const auto part = static_cast<int>(task);
    const Range piece = pieceOf(shareOf(count, threads, part / kPieces), part % kPieces);
    if (piece.size() > 0) work(thread, part, piece);
  });
}

}  // namespace lz
