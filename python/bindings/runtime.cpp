// Gradients, graphs, threads, precision and the random state.
#include "lazulite/executor.hpp"
#include "lazulite/grad.hpp"
#include "lazulite/random_state.hpp"
#include "package.hpp"
#include "scope.hpp"

namespace lz::python {
namespace {

Precision precisionNamed(const std::string& name) {
  if (name == "bf16" || name == "bfloat16") return Precision::BFloat16;
  if (name == "f32" || name == "fp32" || name == "float32") return Precision::Float32;
  throw Error("the precision must be 'f32' or 'bf16', not '" + name + "'");
}

std::map<std::string, int64_t> statistics() {
  const ExecutorStatistics counts = Executor::global()->statistics();
  return {{"plans_built", counts.plansBuilt},
          {"plan_cache_hits", counts.planCacheHits},
          {"cached_plans", counts.cachedPlans},
          {"cached_plan_bytes", counts.cachedPlanBytes},
          {"kernels_run", counts.kernelsRun},
          {"arena_bytes", counts.arenaBytes},
          {"system_allocations", counts.systemAllocations}};
}

void bindGraphs(py::module_& top) {
  top.def(
      "grad",
      [](const VARP& y, const VariableList& xs, const OptionalVariable& seed) {
        return tupleOf(grad(y, xs, seed));
      },
      "output"_a, "inputs"_a, "grad_output"_a = py::none(),
      "The gradient of `output` by each of `inputs`, as variables that can be differentiated again.");
  top.def(
      "read", [](const VariableList& variables) { read(variables); }, "variables"_a, ReleaseGil(),
      "Computes several variables in one plan, so that what they share runs once. Each keeps its result.");
  top.def(
      "replace",
      [](const VariableList& outputs, const std::vector<std::pair<VARP, VARP>>& pairs) {
        std::vector<Replacement> replacements;
        replacements.reserve(pairs.size());
        for (const auto& [from, to] : pairs) replacements.push_back({from, to});
        return tupleOf(replace(outputs, replacements));
      },
      "outputs"_a, "replacements"_a,
      "The formulas `outputs` as they would be with each (old, new) pair swapped.");
  top.def("is_grad_enabled", isGradEnabled,
          "Whether expressions built on this thread can be differentiated.");
}

void bindSettings(py::module_& top) {
  py::class_<OpenScope>(top, "_OpenScope").def("close", [](OpenScope& scope) { scope.guard.reset(); });
  top.def(
      "_open_grad_mode", [](bool enabled) { return OpenScope{std::make_shared<GradMode>(enabled)}; },
      "enabled"_a);
  top.def(
      "_open_precision",
      [](const std::string& name) {
        return OpenScope{std::make_shared<PrecisionScope>(precisionNamed(name))};
      },
      "name"_a);

  top.def(
      "set_num_threads", [](int count) { Executor::global()->setThreads(count); }, "count"_a,
      "Sets how many threads compute; 0 means one for each CPU that the process may use.");
  top.def("get_num_threads", [] { return Executor::global()->threads(); }, "How many threads compute.");
  top.def(
      "set_memory_budget", [](size_t megabytes) { Executor::global()->setMemoryBudget(megabytes); },
      "megabytes"_a,
      "Keeps the process under this size during training steps, which recompute activations to fit; 0 means "
      "no limit.");
  top.def(
      "get_memory_budget", [] { return Executor::global()->memoryBudget(); },
      "The memory budget in megabytes, or 0.");
  top.def("statistics", statistics, "Counts of plans, kernels and allocations so far.");
  top.def(
      "clear_cache", [] { Executor::global()->clearCache(); }, ReleaseGil(),
      "Drops the cached plans and returns idle memory to the system.");
  top.def("manual_seed", manualSeed, "seed"_a, "Seeds every random op and initialiser.");
  top.def(
      "get_rng_state",
      [] {
        const RandomState state = randomState();
        return std::pair(state.seed, state.counter);
      },
      "The seed, and the number of draws since it was set.");
  top.def(
      "set_rng_state",
      [](std::pair<uint64_t, uint64_t> state) { setRandomState({state.first, state.second}); }, "state"_a,
      "Restores what `get_rng_state` returned.");
}

}  // namespace

void bindRuntime(Package& package) {
  bindGraphs(package.top);
  bindSettings(package.top);
}

}  // namespace lz::python
