// A recursive mutex that a forked child finds unlocked, with what it guards in one piece.
#pragma once

#include <cstdint>
#include <mutex>

namespace lz {

/// The process has one mutex of each rank. A thread takes them in this order only.
enum class LockRank : uint8_t { Team, Graph, Plans, Derived, Memory, Random, Count };

class ForkSafeMutex {
 public:
  static ForkSafeMutex& of(LockRank rank);

  void lock() { mutex_.lock(); }
  bool try_lock() { return mutex_.try_lock(); }  // NOLINT(readability-identifier-naming)
  void unlock() { mutex_.unlock(); }

 private:
  std::recursive_mutex mutex_;
};

class Lock : public std::unique_lock<ForkSafeMutex> {
 public:
  explicit Lock(LockRank rank) : std::unique_lock<ForkSafeMutex>(ForkSafeMutex::of(rank)) {}
};

}  // namespace lz
