#include "backend/budget.hpp"

#include "core/passes/checkpoints.hpp"

namespace lz {

size_t bytesToRun(const Plan& plan) {
  size_t bytes = plan.arenaBytes;
  for (const Plan::Output& output : plan.outputs) bytes += output.allocates ? output.type.bytes() : 0;
  return bytes;
}

PlanPtr planWithin(size_t budgetBytes, const Program& program, FunctionRef<PlanPtr(Program)> finish) {
  PlanPtr best = finish(program);
  if (bytesToRun(*best) <= budgetBytes) return best;
  const Checkpoints checkpoints(program);
  // Long segments leave few checkpoints between them, and short ones little to hold at once.
  for (const size_t segments : {3, 6, 12, 24, 48}) {
    const std::vector<Checkpoints::Drop> drops = checkpoints.drops(checkpoints.keptBytes() / segments);
    const auto planFor = [&](size_t count) {
      return finish(checkpoints.without(std::span(drops).first(count)));
    };
    if (PlanPtr plan = planFor(drops.size()); bytesToRun(*plan) < bytesToRun(*best)) best = std::move(plan);
    if (bytesToRun(*best) > budgetBytes) continue;
    for (size_t tooFew = 0, enough = drops.size(); enough - tooFew > 1 + drops.size() / 32;) {
      const size_t count = (tooFew + enough) / 2;
      PlanPtr plan = planFor(count);
      const bool fits = bytesToRun(*plan) <= budgetBytes;
      (fits ? enough : tooFew) = count;
      if (fits) best = std::move(plan);
    }
    break;
  }
  return best;
}

}  // namespace lz
