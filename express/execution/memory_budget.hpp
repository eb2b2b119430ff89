// Turns a budget for the whole process into one for a step's plan.
#pragma once

#include <span>

#include "backend/plan.hpp"

namespace lz {

/// `inputs` are what the program's inputs hold now. Throws if no plan stays within `megabytes`.
PlanPtr compileWithin(size_t megabytes, Program program, PlanOptions options,
                      std::span<const StoragePtr> inputs);

}  // namespace lz
