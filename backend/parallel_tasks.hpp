// Shares out tasks whose lengths are not known beforehand.
#pragma once

#include <algorithm>
#include <atomic>

#include "backend/team.hpp"

namespace lz {

/// Each thread takes the next of `count` tasks when it is free, so no result may depend on which thread does.
inline void parallelTasks(int threads, int64_t count, FunctionRef<void(int thread, int64_t task)> work) {
  std::atomic<int64_t> next = 0;
  parallelRun(static_cast<int>(std::min<int64_t>(threads, count)), [&](int thread) {
    for (int64_t task = next++; task < count; task = next++) work(thread, task);
  });
}

}  // namespace lz
