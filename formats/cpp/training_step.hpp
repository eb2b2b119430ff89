// A training step as one Program, with the optimizer's counters and the random key among its tensors.
#pragma once

#include "formats/cpp/fixed_replay.hpp"

namespace lz::cpp {

/// Adds the labels and the states to `routines` and `leaves`. Gives nothing if it finds an obstacle.
std::optional<Program> trainingStep(const Model& model, const CompiledTraining& options, Routines& routines,
                                    Leaves& leaves, Obstacles& obstacles);

}  // namespace lz::cpp
