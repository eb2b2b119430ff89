// One step of one sequence through a recurrent cell, forward and backward.
#pragma once

#include "lazulite/ops/recurrent.hpp"

namespace lz {

struct CellStep {
  /// The two shares of the gates, and the bias of the hidden one.
  const float* fromInput;
  const float* fromHidden;
  const float* bias;
  /// The state, which is updated.
  float* hidden;
  float* cell;
  /// What the gradient needs.
  float* saved;
};

struct CellStepGradient {
  const float* dOutput;
  const float* previousHidden;
  const float* saved;
  /// The gradients of the state after the step become those before it, less what passes through the weight.
  float* dHidden;
  float* dCell;
  /// These differ only for a GRU; otherwise they are the same memory.
  float* dFromInput;
  float* dFromHidden;
};

/// For the first `units` of each vector of `size`.
void stepCell(RecurrentCell cell, const CellStep& step, int64_t size, int64_t units);
void stepCellBack(RecurrentCell cell, const CellStepGradient& step, int64_t size);

}  // namespace lz
