#include "core/fork_safe_mutex.hpp"

#include <pthread.h>
#include <array>
#include <memory>

namespace lz {
namespace {

using Mutexes = std::array<ForkSafeMutex, static_cast<size_t>(LockRank::Count)>;

Mutexes& mutexes() {
  // Never destroyed: tensors in other static objects are freed after this file's statics.
  static Mutexes* const all = [] {
    pthread_atfork(
        [] {
          for (ForkSafeMutex& mutex : mutexes()) mutex.lock();
        },
        [] {
          for (ForkSafeMutex& mutex : mutexes()) mutex.unlock();
        },
        // The child's thread has another id, so it cannot unlock what its parent locked.
        [] { std::construct_at(&mutexes()); });
    return new Mutexes;
  }();
  return *all;
}

}  // namespace

ForkSafeMutex& ForkSafeMutex::of(LockRank rank) { return mutexes()[static_cast<size_t>(rank)]; }

}  // namespace lz
