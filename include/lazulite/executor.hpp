// Where graphs run: the thread count, the precision, and the cache of plans.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "lazulite/dtype.hpp"

namespace lz {

struct ExecutorOptions {
  /// 0 means one for each CPU that the process may use.
  int threads = 0;
  Precision precision = Precision::Float32;
  /// Past this size the least recently used plans are dropped.
  size_t planCacheBytes = size_t{64} << 20;
  /// Off, every op is its own kernel: the plan that fused plans are checked against.
  bool optimize = true;
  /// The megabytes (of 2^20 bytes) that the whole process may hold while a training step runs, or 0 for no
  /// limit. A step recomputes activations to stay under it, or throws before it starts with what it needs.
  size_t memoryBudget = 0;
};

struct ExecutorStatistics {
  int64_t plansBuilt = 0;
  int64_t planCacheHits = 0;
  int64_t cachedPlans = 0;
  int64_t cachedPlanBytes = 0;
  int64_t kernelsRun = 0;
  /// The size of the arena that the latest run used.
  int64_t arenaBytes = 0;
  /// How often tensor or arena memory was taken from the system, in the whole process.
  int64_t systemAllocations = 0;
};

/// Safe to share between models and threads.
class Executor {
 public:
  explicit Executor(const ExecutorOptions& options = {});
  ~Executor();
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;

  /// The one that runs every graph that was given no other.
  static const std::shared_ptr<Executor>& global();

  int threads() const;
  void setThreads(int threads);
  Precision precision() const;
  void setPrecision(Precision precision);
  size_t memoryBudget() const;
  void setMemoryBudget(size_t megabytes);
  ExecutorStatistics statistics() const;
  /// Drops the cached plans and returns idle memory to the system.
  void clearCache();

  struct State;
  State& state() const { return *state_; }

 private:
  std::unique_ptr<State> state_;
};

/// Expressions built on this thread during its lifetime, and those built on them, run on `executor`.
class ExecutorScope {
 public:
  explicit ExecutorScope(std::shared_ptr<Executor> executor);
  ~ExecutorScope();
  ExecutorScope(const ExecutorScope&) = delete;
  ExecutorScope& operator=(const ExecutorScope&) = delete;

 private:
  std::shared_ptr<Executor> previous_;
};

/// Expressions built on this thread during its lifetime use `precision` instead of their executor's.
class PrecisionScope {
 public:
  explicit PrecisionScope(Precision precision);
  ~PrecisionScope();
  PrecisionScope(const PrecisionScope&) = delete;
  PrecisionScope& operator=(const PrecisionScope&) = delete;

 private:
  std::optional<Precision> previous_;
};

}  // namespace lz
