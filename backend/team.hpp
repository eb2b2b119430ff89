// The one team of threads that oneDNN, OpenBLAS and our kernels share: OpenMP's.
#pragma once

#include <algorithm>
#include <cstdint>

#include "backend/function_ref.hpp"

namespace lz {

/// The number of CPUs that this process may use.
int availableThreads();

/// Calls `work(thread)` once for each thread in [0, threads). An exception from one is thrown again here.
/// The calls may run one after another, so they must not wait for each other.
void parallelRun(int threads, FunctionRef<void(int thread)> work);

struct Range {
  int64_t begin = 0;
  int64_t end = 0;
  int64_t size() const { return end - begin; }
};

/// Share number `part` of [0, count), split evenly into `parts`.
inline Range shareOf(int64_t count, int parts, int part) {
  return {count * part / parts, count * (part + 1) / parts};
}

/// Calls `visit(outer, part)` for each part of `range`, which counts through [outer, size].
template <typename Visitor>
void forEachOuter(Range range, int64_t size, const Visitor& visit) {
  for (int64_t outer = range.begin / size; outer * size < range.end; ++outer) {
    const int64_t first = outer * size;
    visit(outer, Range{std::max<int64_t>(range.begin - first, 0), std::min(range.end - first, size)});
  }
}

/// How many of `threads` are worth waking for about `operations` element-sized loads, stores or sums.
int threadsFor(int64_t operations, int threads);

/// Splits [0, count) evenly, the same way in every run. Empty shares are passed over.
void parallelFor(int threads, int64_t count, FunctionRef<void(int thread, Range)> work);

/// For its lifetime, libraries called from this thread use `threads` threads and denormals count as zero.
/// Plans are built and run inside one.
class ComputeScope {
 public:
  explicit ComputeScope(int threads);
  ~ComputeScope();
  ComputeScope(const ComputeScope&) = delete;
  ComputeScope& operator=(const ComputeScope&) = delete;

 private:
  int threads_;
  int previousThreads_;
  uint64_t previousFloatMode_;
};

/// The right to use the team, which one caller has at a time.
class TeamLease {
 public:
  enum class IfBusy : uint8_t { Wait, RunAlone };
  TeamLease(int threads, IfBusy ifBusy);
  ~TeamLease();
  TeamLease(const TeamLease&) = delete;
  TeamLease& operator=(const TeamLease&) = delete;

  /// The threads asked for, or 1 for a caller that runs alone.
  int threads() const { return threads_; }

 private:
  int threads_;
  bool locked_ = false;
};

}  // namespace lz
