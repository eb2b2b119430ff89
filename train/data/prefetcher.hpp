// Builds numbered batches on threads of its own, a few ahead of the one that is in use.
#pragma once

#include <condition_variable>
#include <exception>
#include <map>
#include <mutex>
#include <thread>

#include "lazulite/varp.hpp"

namespace lz {

class Prefetcher {
 public:
  /// Starts on the batches from `first` up to, not including, `end`.
  Prefetcher(std::function<VARPS(int64_t)> build, int64_t first, int64_t end, int workers);
  Prefetcher(const Prefetcher&) = delete;
  Prefetcher& operator=(const Prefetcher&) = delete;
  ~Prefetcher() { stop(); }

  /// Waits for the batch, or throws what building it threw. Earlier batches cannot be asked for again.
  VARPS get(int64_t number);

 private:
  struct Built {
    VARPS batch;
    std::exception_ptr error;
  };

  void work();
  void stop();

  std::function<VARPS(int64_t)> build_;
  int64_t wanted_;
  int64_t next_;
  int64_t end_;
  int lookahead_;
  std::map<int64_t, Built> built_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<std::thread> workers_;
};

}  // namespace lz
