// Runs a fused op on each block of a convolution's or matmul's result while that block is in cache.
#pragma once

#include "backend/kernel.hpp"
#include "core/program.hpp"

namespace lz {

/// Joins `head` and `fused` if they fit, in which case it takes `kernel`, which is the head's. `joined` then
/// gets the head's inputs followed by the others of `fused`, and the outputs of `fused` followed by the
/// head's if it still needs memory of its own. `onlyReader` says that nothing but `fused` reads the head's
/// result.
KernelPtr attachEpilogue(KernelPtr& kernel, const Program& program, const Instruction& head,
                         const Instruction& fused, bool onlyReader, int threads, Instruction& joined);

}  // namespace lz
