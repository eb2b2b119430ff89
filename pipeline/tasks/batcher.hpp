// Joins the samples of callers on several threads into one run.
#pragma once

#include <deque>
#include <mutex>

#include "pipeline/tasks/network.hpp"

namespace lz::pipelines {

/// It has no thread of its own: the caller that has waited longest runs the batch, and hands on to the next.
class Batcher {
 public:
  Batcher(const Network& network, const DynamicBatching& limits) : network_(network), limits_(limits) {}

  /// If a joint run fails, each of its callers runs its own samples again, so only those at fault get an
  /// error.
  std::vector<Sample> run(const std::vector<Sample>& samples);

 private:
  struct Call;

  /// Waits for a full batch, or until the first call is due.
  std::vector<Call*> gather(std::unique_lock<std::mutex>& lock);
  void runTogether(const std::vector<Call*>& calls) const;

  const Network& network_;
  DynamicBatching limits_;
  std::mutex mutex_;
  std::deque<Call*> waiting_;
  int64_t waitingSamples_ = 0;
  bool hasLeader_ = false;
};

}  // namespace lz::pipelines
