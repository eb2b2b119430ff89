// Gathers the rows that are needed into chunks, and runs a plan of the ordinary kernels on each.
#pragma once

#include "backend/kernel.hpp"

namespace lz {

/// For an `Op::Chunked` with `LiveRows::kFlag`.
KernelPtr makeLiveRowsKernel(const KernelRequest& request);

}  // namespace lz
