// Computes values on demand.
#include <algorithm>

#include "backend/team.hpp"
#include "core/fork_safe_mutex.hpp"
#include "express/execution/lowering.hpp"
#include "express/execution/plan_cache.hpp"
#include "express/graph/formula.hpp"

namespace lz {
namespace {

void rememberForStep(const NodePtr& loss, EarlierRead read, Executor::State& executor) {
  const Lock lock(LockRank::Graph);
  read.capture.disownRoot();
  loss->earlierRead = std::make_shared<EarlierRead>(std::move(read));
  if (!loss->earlierRead->pausedRun) return;
  if (const auto previous = executor.latestPaused.lock()) previous->pausedRun.reset();
  executor.latestPaused = loss->earlierRead;
}

std::vector<Tensor> runCaptured(Capture& capture, const NodePtr& firstRoot) {
  const std::shared_ptr<Executor>& executor = executorOf(*firstRoot);
  Executor::State& state = executor->state();
  const bool stepMayFollow = capture.mayBeALoss();

  const TeamLease team(state.threads, TeamLease::IfBusy::RunAlone);
  const CachedPlanPtr readPlan =
      state.planFor(capture.key(), team.threads(), [&](CachedPlan&, const PlanOptions& options) {
        return compile(inlineComposites(capture.toProgram()), options);
      });
  CachedPlanPtr stepPlan;
  if (stepMayFollow) {
    const Lock lock(LockRank::Plans);
    stepPlan = readPlan->followedBy.lock();
  }

  // Only a run that pauses outlives this call.
  std::unique_ptr<Run> paused = stepPlan ? std::make_unique<Run>(stepPlan->plan) : nullptr;
  std::optional<Run> local;
  Run* run = paused ? paused.get() : &local.emplace(readPlan->plan);
  for (size_t i = 0; i < capture.leaves().size(); ++i) run->setInput(i, capture.leaves()[i].storage);
  std::vector<Tensor> results = run->runToPause();
  state.noteRun(run->plan(), run->plan().pause);
  capture.commit(results);
  if (stepMayFollow) {
    rememberForStep(firstRoot, {std::move(capture), readPlan, stepPlan, std::move(paused)}, state);
  }
  return results;
}

/// `roots` are values without a result yet.
std::vector<Tensor> compute(const VARPS& roots) {
  Capture capture(roots, Capture::Purpose::Read);
  try {
    return runCaptured(capture, roots[0].node());
  } catch (const std::bad_alloc&) {
    capture.cancelEffects();
    throw;
  }
}

}  // namespace

std::vector<Tensor> read(const VARPS& variables) {
  const auto isMissing = [](const VARP& x) { return nodeOf(x).role == Role::Value && !outputOf(x).value; };
  Lock lock(LockRank::Graph);
  const bool allMissing = !variables.empty() && std::all_of(variables.begin(), variables.end(), isMissing);
  lock.unlock();
  if (allMissing) {
    std::vector<Tensor> results = compute(variables);
    results.resize(variables.size());
    return results;
  }

  VARPS values;
  values.reserve(variables.size());
  for (const VARP& variable : variables) values.push_back(currentValue(variable));
  VARPS missing;
  lock.lock();
  std::copy_if(values.begin(), values.end(), std::back_inserter(missing), isMissing);
  lock.unlock();
  if (!missing.empty()) compute(missing);
  std::vector<Tensor> results;
  results.reserve(values.size());
  lock.lock();
  for (const VARP& value : values) results.push_back(outputOf(value).value);
  return results;
}

}  // namespace lz
