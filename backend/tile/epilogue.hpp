// Runs a fused op on each block of a convolution's or matmul's result while that block is in cache.
#pragma once

#include "backend/kernel.hpp"
#include "core/program.hpp"

namespace lz {

/// The kernel that runs `head` with a fused op, or null if they do not fit. It takes the head's inputs, then
/// the fused op's but for input `resultInput`, which is the head's `result`. It gives the fused op's outputs
/// and, if `storesResult` is still set afterwards, that result.
/// If the body `updates`, its outputs take the memory of its inputs, and the result cannot pass through one.
KernelPtr attachEpilogue(const std::shared_ptr<const Kernel>& head, int headInputs, const Type& result,
                         const Program& body, int resultInput, int threads, bool updates, bool& storesResult);

}  // namespace lz
