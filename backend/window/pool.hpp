// The kernels of max and average pooling and of their gradients.
#pragma once

#include "backend/kernel.hpp"

namespace lz {

KernelPtr makePool(const KernelRequest& request);

}  // namespace lz
