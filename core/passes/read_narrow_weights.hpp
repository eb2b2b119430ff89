// The pass that lets kernels read narrow weights as they are stored.
#pragma once

#include "core/program.hpp"

namespace lz {

/// A product with an unpacked weight becomes one with its codes, and a lookup unpacks only the rows that it
/// finds. It leaves dead code.
Program readNarrowWeights(Program program);

}  // namespace lz
