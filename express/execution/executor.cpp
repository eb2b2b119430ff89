// The Executor and its cache.
#include "backend/observers.hpp"
#include "backend/team.hpp"
#include "core/fork_safe_mutex.hpp"
#include "core/message.hpp"

#include "core/out_of_memory.hpp"
#include "express/execution/plan_cache.hpp"

namespace lz {

Executor::State::State(const ExecutorOptions& options)
    : precision(options.precision),
      memoryBudget(options.memoryBudget),
      planCacheBytes(options.planCacheBytes),
      optimize(options.optimize) {}

CachedPlanPtr Executor::State::planFor(const Digest& structure, int threadCount,
                                       FunctionRef<PlanPtr(CachedPlan&, const PlanOptions&)> make) {
  // A NaN can be traced to one op only while ops are not fused.
  const PlanOptions options{threadCount, optimize && !observers().checksForNan};
  const Digest key{structure.low + static_cast<uint64_t>(threadCount),
                   structure.high + (options.optimize ? 1 : 0)};
  Lock lock(LockRank::Plans);
  if (const auto found = byKey.find(key); found != byKey.end()) {
    ++statistics.planCacheHits;
    plans.splice(plans.begin(), plans, found->second);
    return found->second->second;
  }
  lock.unlock();

  CachedPlanPtr entry = usingIdleMemory([&] {
    auto fresh = std::make_shared<CachedPlan>();
    fresh->plan = make(*fresh, options);
    return fresh;
  });
  decltype(plans) dropped;  // freed after the lock
  decltype(plans) added{{key, entry}};
  lock.lock();
  ++statistics.plansBuilt;
  if (byKey.try_emplace(key, added.begin()).second) {
    plans.splice(plans.begin(), added);
    statistics.cachedPlanBytes += static_cast<int64_t>(entry->plan->footprintBytes);
  }
  // The newest stays even if it alone is over the bound, or it would be built for every run.
  while (plans.size() > 1 && static_cast<size_t>(statistics.cachedPlanBytes) > planCacheBytes) {
    statistics.cachedPlanBytes -= static_cast<int64_t>(plans.back().second->plan->footprintBytes);
    byKey.erase(plans.back().first);
    dropped.splice(dropped.end(), plans, std::prev(plans.end()));
  }
  lock.unlock();
  return entry;
}

void Executor::State::noteRun(const Plan& plan, size_t kernels) {
  const Lock lock(LockRank::Plans);
  statistics.kernelsRun += static_cast<int64_t>(kernels);
  statistics.arenaBytes = static_cast<int64_t>(plan.arenaBytes);
}

void Executor::State::clear() {
  decltype(plans) dropped;
  const Lock lock(LockRank::Plans);
  dropped.swap(plans);
  byKey.clear();
  statistics.cachedPlanBytes = 0;
}

Executor::Executor(const ExecutorOptions& options) : state_(std::make_unique<State>(options)) {
  setThreads(options.threads);
}

Executor::~Executor() = default;

const std::shared_ptr<Executor>& Executor::global() {
  // Never destroyed: its plans refer to libraries that may be gone by then.
  static const auto* const instance = new std::shared_ptr<Executor>(std::make_shared<Executor>());
  return *instance;
}

int Executor::threads() const { return state_->threads; }

void Executor::setThreads(int threads) {
  constexpr int kMostThreads = 1024;
  if (threads < 0 || threads > kMostThreads) {
    fail("the thread count must be from 1 to ", kMostThreads, ", or 0 for one on each CPU, but is ", threads);
  }
  state_->threads = threads == 0 ? availableThreads() : threads;
}

Precision Executor::precision() const { return state_->precision; }

void Executor::setPrecision(Precision precision) { state_->precision = precision; }

size_t Executor::memoryBudget() const { return state_->memoryBudget; }

void Executor::setMemoryBudget(size_t megabytes) { state_->memoryBudget = megabytes; }

ExecutorStatistics Executor::statistics() const {
  const Lock lock(LockRank::Plans);
  ExecutorStatistics statistics = state_->statistics;
  statistics.cachedPlans = std::ssize(state_->plans);
  statistics.systemAllocations = systemAllocationCount();
  return statistics;
}

void Executor::clearCache() {
  state_->clear();
  releaseIdleMemory();
}

const std::shared_ptr<Executor>& executorOf(const Node& node) {
  return node.executor ? node.executor : Executor::global();
}

}  // namespace lz
