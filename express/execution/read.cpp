// Computes values on demand.
#include "backend/team.hpp"
#include "core/fork_safe_mutex.hpp"
#include "express/execution/plan_cache.hpp"
#include "express/graph/formula.hpp"

namespace lz {
namespace {

bool mayBeALoss(const VARPS& roots, const Capture& capture) {
  const Output& output = outputOf(roots[0]);
  return roots.size() == 1 && output.tracked && output.type.count() == 1 && capture.servesStep();
}

void rememberForStep(const NodePtr& loss, EarlierRead read, Executor::State& executor) {
  const Lock lock(LockRank::Graph);
  read.capture.disownRoot();
  loss->earlierRead = std::make_shared<EarlierRead>(std::move(read));
  if (!loss->earlierRead->pausedRun) return;
  if (const auto previous = executor.latestPaused.lock()) previous->pausedRun.reset();
  executor.latestPaused = loss->earlierRead;
}

/// `roots` are values without a result yet.
std::vector<Tensor> compute(const VARPS& roots) {
  const std::shared_ptr<Executor>& executor = executorOf(*roots[0].node());
  Executor::State& state = executor->state();
  Capture capture(roots, Capture::Purpose::Read);
  const bool stepMayFollow = !capture.nodes().empty() && mayBeALoss(roots, capture);

  const TeamLease team(state.threads, TeamLease::IfBusy::RunAlone);
  const CachedPlanPtr readPlan =
      state.planFor(capture.key(), team.threads(), [&](CachedPlan&) { return capture.toProgram(); });
  CachedPlanPtr stepPlan;
  if (stepMayFollow) {
    const Lock lock(LockRank::Plans);
    stepPlan = readPlan->followedBy.lock();
  }

  auto run = std::make_unique<Run>((stepPlan ? stepPlan : readPlan)->plan);
  for (size_t i = 0; i < capture.leaves().size(); ++i) run->setInput(i, capture.leaves()[i].storage);
  std::vector<Tensor> results = run->runToPause();
  state.noteRun(run->plan(), run->plan().pause);
  capture.commit(results);
  if (stepMayFollow) {
    if (!stepPlan) run.reset();
    rememberForStep(roots[0].node(), {std::move(capture), readPlan, stepPlan, std::move(run)}, state);
  }
  return results;
}

}  // namespace

std::vector<Tensor> read(const VARPS& variables) {
  VARPS values;
  values.reserve(variables.size());
  for (const VARP& variable : variables) values.push_back(currentValue(variable));

  std::vector<Tensor> results(values.size());
  VARPS missing;
  {
    const Lock lock(LockRank::Graph);
    for (size_t i = 0; i < values.size(); ++i) {
      results[i] = outputOf(values[i]).value;
      if (!results[i]) missing.push_back(std::move(values[i]));
    }
  }
  if (missing.empty()) return results;
  std::vector<Tensor> computed = compute(missing);
  auto next = computed.begin();
  for (Tensor& result : results) {
    if (!result) result = std::move(*next++);
  }
  return results;
}

}  // namespace lz
