// The kernel of `Op::MatMul`.
#pragma once

#include "backend/kernel.hpp"

namespace lz {

KernelPtr makeMatMul(const KernelRequest& request);

/// For each matrix of the broadcast `batch`, which matrix of an operand with the leading axes `own` it uses.
Ints broadcastMatrixIndices(const Shape& own, const Shape& batch);

}  // namespace lz
