// The kernels that cut their operands into parts, and run a plan of the ordinary kernels on each.
#pragma once

#include "backend/kernel.hpp"

namespace lz {

KernelPtr makeChunkedKernel(const KernelRequest& request);
KernelPtr makeBandedKernel(const KernelRequest& request);
KernelPtr makeLiveRowsKernel(const KernelRequest& request);

}  // namespace lz
