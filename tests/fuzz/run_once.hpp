// Takes a model that was read through planning and one run.
#pragma once

#include "lazulite/module.hpp"

namespace lz::fuzz {

/// On inputs of ones, whose free dimensions are small.
void runOnce(Module& model);

}  // namespace lz::fuzz
