// The loop behind `replay`.
#pragma once

#include "core/program.hpp"
#include "lazulite/varp.hpp"

namespace lz {

/// `replayAll`, for a caller that may bring `firstKey` in place of new random draws. Unless `keepAll` is set,
/// only outputs and inputs are returned. An input that the program changes gives its final contents.
VARPS replayValues(const Program& program, const VARPS& inputs, const VARP& firstKey, bool keepAll);

}  // namespace lz
