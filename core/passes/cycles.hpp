// The arithmetic in the passes' rough counts of cycles. Each pass adds the memory traffic that it can change.
#pragma once

#include "core/program.hpp"

namespace lz {

/// What the multiply-adds of a contraction take, once layouts are fixed. 0 for any other op.
double productCyclesOf(const Program& program, const Instruction& instruction);

}  // namespace lz
