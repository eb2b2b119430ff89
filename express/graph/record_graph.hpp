// The walk behind `record`, which control flow also uses for its nested programs.
#pragma once

#include "express/recording.hpp"

namespace lz {

/// As `record`. With a `firstSequence` other than 0, every variable that is older or is no formula is
/// captured: it becomes one of `slots`, whatever its kind.
Recording recordGraph(const VARPS& inputs, const VARPS& outputs, uint64_t firstSequence);

}  // namespace lz
