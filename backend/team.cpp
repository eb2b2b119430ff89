#include "backend/team.hpp"

#include <omp.h>
#include <algorithm>
#include <exception>
#include <mutex>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

#include "backend/library_memory.hpp"
#include "core/fork_safe_mutex.hpp"

namespace lz {
namespace {

#if defined(__x86_64__)
constexpr uint64_t kFlushDenormals = 0x8040;  // MXCSR's flush-to-zero and denormals-are-zero bits
uint64_t floatMode() { return _mm_getcsr(); }
void setFloatMode(uint64_t mode) { _mm_setcsr(static_cast<unsigned>(mode)); }
#elif defined(__aarch64__)
constexpr uint64_t kFlushDenormals = uint64_t{1} << 24;  // FPCR's flush-to-zero bit
uint64_t floatMode() {
  uint64_t mode = 0;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
void setFloatMode(uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
#else
constexpr uint64_t kFlushDenormals = 0;
uint64_t floatMode() { return 0; }
void setFloatMode(uint64_t) {}
#endif

ForkSafeMutex& teamMutex() { return ForkSafeMutex::of(LockRank::Team); }

}  // namespace

int availableThreads() { return omp_get_num_procs(); }

int threadsFor(int64_t operations, int threads) {
  // Handing work to a thread costs a microsecond or two, which this many vectorised operations repay.
  constexpr int64_t kOperationsPerThread = 32768;
  return static_cast<int>(std::clamp<int64_t>(operations / kOperationsPerThread, 1, threads));
}

void parallelRun(int threads, FunctionRef<void(int)> work) {
  if (threads <= 1) return work(0);
  if (!startTeam(threads)) {
    const ComputeScope alone(1);
    for (int thread = 0; thread < threads; ++thread) work(thread);
    return;
  }
  const uint64_t callerMode = floatMode();
  std::exception_ptr error;
  int failedThread = threads;
#pragma omp parallel num_threads(threads)
  {
    const uint64_t ownMode = floatMode();
    setFloatMode(callerMode);
    // OpenMP may grant fewer threads than asked for.
    for (int thread = omp_get_thread_num(); thread < threads; thread += omp_get_num_threads()) {
      try {
        work(thread);
      } catch (...) {
#pragma omp critical(lazulite_error)
        if (thread < failedThread) {
          failedThread = thread;
          error = std::current_exception();
        }
      }
    }
    setFloatMode(ownMode);
  }
  if (error) std::rethrow_exception(error);
}

void parallelFor(int threads, int64_t count, FunctionRef<void(int, Range)> work) {
  if (count <= 0) return;
  const int parts = static_cast<int>(std::min<int64_t>(threads, count));
  parallelRun(parts, [&](int thread) { work(thread, shareOf(count, parts, thread)); });
}

ComputeScope::ComputeScope(int threads)
    : threads_(threads), previousThreads_(omp_get_max_threads()), previousFloatMode_(floatMode()) {
  if (threads != previousThreads_) omp_set_num_threads(threads);
  // LLVM's OpenMP runtime passes this mode on to the threads that oneDNN and OpenBLAS use.
  setFloatMode(previousFloatMode_ | kFlushDenormals);
}

ComputeScope::~ComputeScope() {
  setFloatMode(previousFloatMode_);
  if (threads_ != previousThreads_) omp_set_num_threads(previousThreads_);
}

TeamLease::TeamLease(int threads, IfBusy ifBusy) : threads_(threads) {
  if (threads == 1) return;
  if (ifBusy == IfBusy::Wait) teamMutex().lock();
  locked_ = ifBusy == IfBusy::Wait || teamMutex().try_lock();
  if (!locked_) threads_ = 1;
}

TeamLease::~TeamLease() {
  if (locked_) teamMutex().unlock();
}

}  // namespace lz
