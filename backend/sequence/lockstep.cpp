#include "backend/sequence/lockstep.hpp"

#include <hwy/cache_control.h>
#include <array>
#include <atomic>
#include <thread>

#include "backend/team.hpp"

namespace lz {
namespace {

// Some microseconds, after which a thread that has not begun its part is taken to be away.
constexpr int kSpinsOfPatience = 256;

/// Counts of steps, on cache lines of their own.
struct PartProgress {
  alignas(128) std::atomic<int64_t> begun = 0;
  alignas(128) std::atomic<int64_t> done = 0;
};

}  // namespace

void runInLockstep(int parts, int64_t steps, FunctionRef<void(int, int64_t)> work) {
  std::array<PartProgress, kMostLockstepParts> progress;
  const auto attempt = [&](int part, int64_t step) {
    int64_t expected = step;
    if (!progress[part].begun.compare_exchange_strong(expected, step + 1)) return false;
    work(part, step);
    progress[part].done.store(step + 1, std::memory_order_release);
    return true;
  };
  parallelRun(parts, [&](int own) {
    std::array<bool, kMostLockstepParts> isAway{};
    for (int64_t step = 0; step < steps; ++step) {
      attempt(own, step);
      for (int part = 0; part < parts; ++part) {
        isAway[part] = isAway[part] && attempt(part, step);
        for (int spins = 0; progress[part].done.load(std::memory_order_acquire) <= step;) {
          if (spins++ < kSpinsOfPatience) {
            hwy::Pause();
          } else if (attempt(part, step)) {
            isAway[part] = true;
          } else {
            std::this_thread::yield();
          }
        }
      }
    }
  });
}

}  // namespace lz
