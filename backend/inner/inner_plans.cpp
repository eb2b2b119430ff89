#include "backend/inner/inner_plans.hpp"

#include <algorithm>

#include "backend/bind.hpp"
#include "backend/run.hpp"

namespace lz {

const Plan& InnerPlans::add(Program program) {
  const ComputeScope alone(1);
  return *plans_.emplace_back(bindKernels(std::move(program), {}, {}));
}

void InnerPlans::reserve(ScratchLayout& scratch, int threads) {
  size_t arenaBytes = 0;
  size_t pointers = 0;
  for (const PlanPtr& plan : plans_) {
    arenaBytes = std::max(arenaBytes, plan->arenaBytes);
    pointers = std::max(pointers, plan->arenaBlock + 1 + plan->mostAddresses);
  }
  arenas_ = scratch.add<std::byte>(static_cast<int64_t>(arenaBytes), threads);
  pointers_ = scratch.add<void*>(static_cast<int64_t>(pointers), threads);
}

size_t InnerPlans::footprintBytes() const {
  size_t bytes = 0;
  for (const PlanPtr& plan : plans_) bytes += plan->footprintBytes;
  return bytes;
}

void InnerPlans::run(const Plan& plan, const Buffers& buffers, int thread) const {
  void** const pointers = blocks(buffers, thread);
  pointers[plan.arenaBlock] = arenas_.in(buffers, thread);
  runSteps(plan, {0, std::ssize(plan.steps)}, pointers, {.observed = thread == 0});
}

}  // namespace lz
