// Gives each instruction its kernel, joined with its epilogue where it has one.
#pragma once

#include "backend/plan.hpp"

namespace lz {

/// The values that one step reads and writes.
struct StepOperands {
  ValueIds inputs;
  ValueIds outputs;
};

/// Fills in the plan's operations, steps and pause. `memoryOf` gives the value under each reshape.
std::vector<StepOperands> chooseKernels(Program& program, const ValueIds& memoryOf,
                                        const PlanOptions& options, Plan& plan);

}  // namespace lz
