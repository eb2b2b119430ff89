// The product of a few rows with a narrow weight, which takes as long as reading the weight does.
#pragma once

#include "backend/kernel.hpp"

namespace lz {

/// A kernel for `Op::PackedMatMul`. Null if there are many rows, or the groups are not made of whole vectors.
KernelPtr makeNarrowDots(const KernelRequest& request);

}  // namespace lz
