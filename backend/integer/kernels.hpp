// The rows of the kernel table for quantised tensors.
#pragma once

#include "backend/kernel.hpp"

namespace lz {

KernelRows integerKernels();

}  // namespace lz
