// A training step: forward, backward and an optimizer's update as one cached plan.
#pragma once

#include <functional>
#include <vector>

#include "lazulite/varp.hpp"

namespace lz {

/// One parameter with what its update reads and writes.
struct StepTarget {
  VARP parameter;
  /// Buffers that the update overwrites, such as moments.
  VARPS state;
  /// What the update only reads and may differ in every step, such as the learning rate.
  /// Targets may share these variables.
  VARPS operands;
  /// Stands for every other setting that shapes this target's arithmetic. Part of the plan's key.
  uint64_t variant = 0;
  /// Update it even if the loss does not reach it, as when gradients were accumulated before.
  bool always = false;
};

/// A target inside the plan. The update rule replaces `parameter` and `state` by their next values;
/// what it leaves alone is not written.
struct TargetUpdate {
  /// The position in `StepRequest::targets`.
  size_t index = 0;
  /// Empty only for an `always` target that the loss does not reach.
  VARP gradient;
  VARP parameter;
  VARPS state;
  VARPS operands;
};

struct StepRequest {
  std::vector<StepTarget> targets;
  /// Stands for `update`: requests with the same rule and variants must build the same arithmetic.
  uint64_t rule = 0;
  /// Called only when a plan is built. It must use no variable but those that it is handed.
  std::function<void(std::vector<TargetUpdate>&)> update;
};

/// Runs the step and returns the indices of the targets that took part: the trainable ones that `loss`
/// reaches, and the `always` ones. `loss` may be empty. If it throws, no slot has changed.
std::vector<size_t> runStep(const VARP& loss, const StepRequest& request);

}  // namespace lz
