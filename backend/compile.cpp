// The order of the passes.
#include "backend/bind.hpp"
#include "backend/budget.hpp"
#include "backend/run.hpp"
#include "backend/team.hpp"
#include "core/passes/band_layers.hpp"
#include "core/passes/keep_sequences_together.hpp"
#include "core/passes/memory_passes.hpp"
#include "core/passes/passes.hpp"
#include "core/passes/read_narrow_weights.hpp"
#include "core/passes/skip_padding.hpp"
#include "core/passes/use_integer_kernels.hpp"

namespace lz {
namespace {

/// An update is written in place, so it needs a value that is computed for it alone.
Program separateUpdates(Program program) {
  if (program.updates.empty()) return program;
  const std::vector<int> producers = producersOf(program);
  std::vector<bool> taken(program.values.size());
  const ValueIds memoryOf = memoryUnderReshapes(program);
  for (const ValueId output : program.outputs) taken[memoryOf[output]] = true;
  for (Update& update : program.updates) {
    const ValueId memory = memoryOf[update.value];
    if (producers[memory] < 0 || taken[memory]) {
      update.value = program.appendTyped(Op::Expand, {}, {update.value}, program.typeOf(update.value));
    }
    taken[memory] = true;
  }
  return program;
}

PlanPtr fuseAndBind(Program program, const std::vector<HoistedPlan>& hoisted, const PlanOptions& options) {
  if (options.optimize)
    program = recomputeActivations(removeDeadCode(contractMultiplyAdds(std::move(program))));
  program = separateUpdates(removeDeadCode(std::move(program)));
  // A budget needs to drop and recompute activations one by one.
  if (options.optimize && options.budgetBytes == SIZE_MAX)
    program = skipPadding(std::move(program), options.threads);
  program = fuseElementwise(std::move(program), options.optimize);
  const auto finish = [&](Program fused) {
    if (options.optimize)
      fused = placeEpilogues(chunkRuns(bandLayers(std::move(fused), options.threads), options.threads));
    return bindKernels(std::move(fused), hoisted, options);
  };
  return options.budgetBytes == SIZE_MAX ? finish(std::move(program))
                                         : planWithin(options.budgetBytes, program, finish);
}

}  // namespace

// NOLINTBEGIN(misc-no-recursion): the plan for constants folds nothing
PlanPtr compile(Program program, const PlanOptions& options) {
  const ComputeScope scope(options.threads);
  program = simplify(removeDeadCode(std::move(program)));
  std::vector<Hoisted> hoisted;
  if (options.optimize) {
    program =
        removeDeadCode(mergeCommonExpressions(readNarrowWeights(useIntegerKernels(std::move(program)))));
    program = foldConstants(std::move(program), [&](Program part) {
      return Run(compile(std::move(part), {options.threads, false})).runToPause();
    });
    program = removeDeadCode(foldChannelScales(narrowToSlices(std::move(program))));
    program = removeDeadCode(keepSequencesTogether(std::move(program)));
  }
  program = removeDeadCode(propagateLayouts(std::move(program)));
  if (options.optimize) {
    program = skipZeroGradients(keepFrozenWeightsPlain(hoistStableValues(std::move(program), hoisted)));
  }

  std::vector<HoistedPlan> plans;
  const PlanOptions alone{1, options.optimize};  // each thread of the team takes whole weights
  std::optional<ComputeScope> aloneScope(std::in_place, hoisted.empty() ? options.threads : 1);
  for (Hoisted& value : hoisted) {
    for (Value& weight : value.program.values) weight.stable = false;  // read once, so not worth packing
    const uint64_t recipe = hashOf(value.program);
    plans.push_back({value.value, value.sources, fuseAndBind(std::move(value.program), {}, alone), recipe});
  }
  aloneScope.reset();
  return fuseAndBind(std::move(program), plans, options);
}
// NOLINTEND(misc-no-recursion)

}  // namespace lz
