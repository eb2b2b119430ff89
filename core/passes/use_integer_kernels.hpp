// The pass that runs quantised graphs on integer kernels.
#pragma once

#include "core/program.hpp"

namespace lz {

/// A product or convolution of 8-bit codes with stable 8-bit weights becomes an integer one. It takes in the
/// scales, shifts, bounds and rounding that follow it, and its operands stay bytes in memory.
Program useIntegerKernels(Program program);

}  // namespace lz
