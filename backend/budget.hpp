// Finds the plan that recomputes least and stays within a memory budget.
#pragma once

#include "backend/function_ref.hpp"
#include "backend/plan.hpp"

namespace lz {

/// What a run takes beside its inputs.
size_t bytesToRun(const Plan& plan);

/// `program` has been through fusion, and `finish` does the rest. If no plan fits, it gives the smallest.
PlanPtr planWithin(size_t budgetBytes, const Program& program, FunctionRef<PlanPtr(Program)> finish);

}  // namespace lz
