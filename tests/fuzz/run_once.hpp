// Takes a model that was read through planning and one run.
#pragma once

#include <map>

#include "lazulite/module.hpp"

namespace lz::fuzz {

using ShapesByName = std::map<std::string, Shape>;

/// On inputs of ones. Their free dimensions are those of `likely`, where it has the same rank, or else small.
void runOnce(Module& model, const ShapesByName& likely = {});

}  // namespace lz::fuzz
