// What watches plans as they run: the profiler, the NaN check and the interrupt check.
#pragma once

#include <atomic>

#include "backend/plan.hpp"

namespace lz {

struct Observers {
  std::atomic<int> profiles = 0;
  std::atomic<bool> checksForNan = false;
  std::atomic<bool> checksForInterrupt = false;
};

Observers& observers();
void runObserved(const Plan::Operation& operation, const Buffers& buffers);
/// Throws `Interrupted` if the check says so. It asks at most every few milliseconds.
void pollForInterrupt();

}  // namespace lz
