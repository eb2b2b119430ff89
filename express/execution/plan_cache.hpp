// An Executor's settings and its cache of plans.
#pragma once

#include <atomic>
#include <list>
#include <unordered_map>

#include "backend/run.hpp"
#include "core/hash.hpp"
#include "express/execution/capture.hpp"
#include "lazulite/executor.hpp"

namespace lz {

struct CachedPlan {
  PlanPtr plan;
  /// For a step: the targets that take part, and the leaves whose gradients they use.
  std::vector<size_t> participants;
  std::vector<bool> trainedLeaves;
  /// For a read: the step that followed it last time. Guarded by the plans lock.
  std::weak_ptr<CachedPlan> followedBy;
};
using CachedPlanPtr = std::shared_ptr<CachedPlan>;

/// What reading a loss leaves for a step that may follow.
struct EarlierRead {
  Capture capture;
  std::weak_ptr<CachedPlan> readPlan;
  /// The step's own run, paused at the loss, if a step followed this read last time.
  CachedPlanPtr stepPlan;
  std::unique_ptr<Run> pausedRun;
};

struct Executor::State {
  explicit State(const ExecutorOptions& options);

  /// The plan that `structure` has on this many threads. On a miss, `make` gives it.
  CachedPlanPtr planFor(const Digest& structure, int threadCount,
                        FunctionRef<PlanPtr(CachedPlan&, const PlanOptions&)> make);
  void noteRun(const Plan& plan, size_t kernels);
  void clear();

  std::atomic<int> threads = 1;
  std::atomic<Precision> precision;
  std::atomic<size_t> memoryBudget;
  const size_t planCacheBytes;
  const bool optimize;

  // Guarded by the plans lock.
  ExecutorStatistics statistics;
  /// The most recently used first.
  std::list<std::pair<Digest, CachedPlanPtr>> plans;
  std::unordered_map<Digest, decltype(plans)::iterator, DigestHash> byKey;

  /// Only the latest read keeps its run paused, since each holds an arena. Guarded by the graph lock.
  std::weak_ptr<EarlierRead> latestPaused;
};

const std::shared_ptr<Executor>& executorOf(const Node& node);

}  // namespace lz
