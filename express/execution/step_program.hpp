// Builds the one Program of a training step.
#pragma once

#include "express/execution/plan_cache.hpp"
#include "express/step.hpp"

namespace lz {

/// Where a step's targets stand among its inputs, of which the forward pass's leaves come first.
struct StepLayout {
  struct Target {
    size_t index = 0;
    /// The leaves that are versions of its parameter.
    std::vector<int> versions;
    /// Positions among the inputs: the parameter's present contents, then its state, then its operands.
    std::vector<int> inputs;
  };
  std::vector<Target> targets;
  /// The inputs after the leaves.
  VARPS extraInputs;
};

/// The forward pass, a pause, the backward pass and the updates. Fills in who takes part in `entry`.
Program stepProgram(const Capture& forward, const StepRequest& request, const StepLayout& layout,
                    CachedPlan& entry);

}  // namespace lz
