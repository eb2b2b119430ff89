// The kernels of resizing and of sampling at given points.
#pragma once

#include "backend/kernel.hpp"

namespace lz {

/// For `Op::Resize` and its gradient.
KernelPtr makeResize(const KernelRequest& request);
KernelPtr makeBlend(const KernelRequest& request);

}  // namespace lz
