// Keeps gradients beside their parameters, and computes those that are owed.
#include "train/optim/kept_gradient.hpp"

#include <map>

#include "core/fork_safe_mutex.hpp"
#include "express/step.hpp"
#include "lazulite/ops/elementwise.hpp"
#include "lazulite/ops/movement.hpp"
#include "lazulite/ops/reduction.hpp"

namespace lz {
namespace {

/// Optimizers' rules are hashes of their classes.
constexpr uint64_t kAccumulationRule = 1;

}  // namespace

std::shared_ptr<KeptGradient> KeptGradient::of(const VARP& parameter) {
  using Table = std::map<std::weak_ptr<Node>, std::shared_ptr<KeptGradient>, std::owner_less<>>;
  // Never destroyed: it holds variables, which must not outlive the engine's own statics.
  static Table& table = *new Table;
  const Lock lock(LockRank::Graph);
  if (const auto found = table.find(parameter.node()); found != table.end()) return found->second;
  // A new parameter is the time to let go of dead ones. A small table is swept every time, and a large one
  // seldom enough to keep the cost linear.
  static size_t addedSinceSweep = 0;
  if (++addedSinceSweep > table.size() / 16) {
    std::erase_if(table, [](const auto& entry) { return entry.first.expired(); });
    addedSinceSweep = 0;
  }
  return table[parameter.node()] = std::make_shared<KeptGradient>();
}

void KeptGradient::settle() const {
  if (const std::shared_ptr<PendingLoss> owed = pending) owed->settle();
}

void KeptGradient::clear() {
  pending = nullptr;
  if (seenByUser) sum = {};
  present = used = seenByUser = false;
}

const VARP& KeptGradient::sumFor(const VARP& parameter) {
  if (!sum) sum = buffer(Tensor::zeros(parameter.type()));
  return sum;
}

void PendingLoss::release(
    const std::function<void(const VARP&, const std::shared_ptr<KeptGradient>&)>& visit) {
  for (size_t i = 0; i < parameters.size(); ++i) {
    const std::shared_ptr<KeptGradient> gradient = gradients[i].lock();
    if (!gradient || gradient->pending.get() != this) continue;
    gradient->pending = nullptr;
    visit(parameters[i], gradient);
  }
}

void PendingLoss::settle() {
  VARPS waiting;
  std::vector<std::shared_ptr<KeptGradient>> sums;
  release([&](const VARP& parameter, const std::shared_ptr<KeptGradient>& gradient) {
    if (!parameter.requiresGrad()) return;
    waiting.push_back(parameter);
    sums.push_back(gradient);
  });
  if (!waiting.empty()) addGradients(loss, waiting, sums);
}

bool addGradients(const VARP& loss, const VARPS& parameters,
                  const std::vector<std::shared_ptr<KeptGradient>>& gradients) {
  StepRequest request{.rule = kAccumulationRule};
  for (size_t i = 0; i < parameters.size(); ++i) {
    request.targets.push_back({.parameter = parameters[i],
                               .state = {gradients[i]->sumFor(parameters[i])},
                               .variant = gradients[i]->present ? 1U : 0U});
  }
  request.update = [&](std::vector<TargetUpdate>& updates) {
    for (TargetUpdate& next : updates) {
      next.state[0] = gradients[next.index]->present ? next.state[0] + next.gradient : next.gradient;
    }
  };
  const std::vector<size_t> reached = runStep(loss, request);
  for (const size_t i : reached) {
    gradients[i]->present = true;
    gradients[i]->used = false;
  }
  return !reached.empty();
}

VARP jointNorm(const VARPS& gradients, double p) {
  VARPS norms;
  for (const VARP& gradient : gradients) {
    norms.push_back(vectorNorm(cast(gradient, promote(gradient.dtype(), DType::Float32)), p));
  }
  return vectorNorm(stack(norms), p);
}

std::pair<VARP, VARP> clippingFactor(const VARPS& gradients, const VARP& maxNorm, double p) {
  const VARP norm = jointNorm(gradients, p);
  return {minimum(cast(maxNorm, norm.dtype()) / (norm + 1e-6), 1), norm};
}

}  // namespace lz
