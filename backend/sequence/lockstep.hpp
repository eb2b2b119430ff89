// Runs steps that are too short to start threads for, each of which needs all parts of the one before.
#pragma once

#include <cstdint>

#include "backend/function_ref.hpp"

namespace lz {

inline constexpr int kMostLockstepParts = 16;

/// Each part stays with one thread, and so in one cache. Others take it over while that thread is away, so
/// the steps also finish on fewer threads. `work` must not throw.
void runInLockstep(int parts, int64_t steps, FunctionRef<void(int part, int64_t step)> work);

}  // namespace lz
