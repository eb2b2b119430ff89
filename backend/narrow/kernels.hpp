// The rows of the kernel table for narrow weights.
#pragma once

#include "backend/kernel.hpp"

namespace lz {

KernelRows narrowKernels();

}  // namespace lz
