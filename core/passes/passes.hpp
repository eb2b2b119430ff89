// The passes: functions from a Program with fixed shapes to an equivalent one.
#pragma once

#include <functional>

#include "core/program.hpp"

namespace lz {

/// Drops what no output, update or pause needs.
Program removeDeadCode(Program program);

/// Turns every view into a reshape, drops ops that do nothing and cheapens others.
Program simplify(Program program);

/// Computes each expression once. Inputs are never merged, whatever they hold.
Program mergeCommonExpressions(Program program);

/// Runs a program without inputs.
using Evaluator = std::function<std::vector<Tensor>(Program)>;

/// Replaces small values that depend on constants alone by constants.
Program foldConstants(Program program, const Evaluator& evaluate);
/// The same for values of up to `largestBytes`.
Program foldConstants(Program program, const Evaluator& evaluate, size_t largestBytes);

/// Computes only the part of a value that slices read, and only the part of a gradient that is not zero.
Program narrowToSlices(Program program);

/// Moves stable per-channel scales that follow a convolution or matmul, such as a batch norm in eval mode,
/// into its stable weight.
Program foldChannelScales(Program program);

/// Moves each update, which the instructions from `firstUpdate` on compute, to the earliest point at which
/// its gradient exists and the old contents have been read for the last time.
Program scheduleUpdates(Program program, size_t firstUpdate);

/// Picks each value's order of axes in memory, and transposes only where a kernel needs another order.
/// After it, the operands of an op with a `LayoutRule` no longer follow its shape rule.
Program propagateLayouts(Program program);

/// A value that is computed once from stable inputs instead of in every run.
struct Hoisted {
  /// The input that stands for it.
  ValueId value = kNoValue;
  Program program;
  ValueIds sources;
};

/// Turns values that depend on weights alone into inputs that `hoisted` says how to compute.
Program hoistStableValues(Program program, std::vector<Hoisted>& hoisted);

/// Lets the matmuls of a step read large frozen weights as they lie, which serves both directions.
Program keepFrozenWeightsPlain(Program program);

/// Lets the matmuls of a backward pass leave out long runs of zero rows, such as those of padded positions.
Program skipZeroGradients(Program program);

/// Joins a product and the sum that is its only use. It runs before fusion, so that a recomputed value is
/// rounded as the first was.
Program contractMultiplyAdds(Program program);

/// Puts every element-wise op and reduction into a `Fused` op: with its neighbours if `join` is set.
Program fuseElementwise(Program program, bool join);

/// Moves each convolution or matmul next to the fused op that first reads it, so that it can be an epilogue.
Program placeEpilogues(Program program);

}  // namespace lz
