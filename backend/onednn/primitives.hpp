// Matmuls and convolutions that run on oneDNN.
#pragma once

#include "backend/kernel.hpp"

namespace lz {

struct ConvShape;

/// Whether bfloat16 is asked for on float32 operands, and this CPU has instructions for it.
bool computesInBFloat16(const KernelRequest& request);

/// Both take float32 operands, and round them if `computesInBFloat16`. They give null where oneDNN has no
/// optimised kernel.
KernelPtr makeOneDnnMatMul(const KernelRequest& request);
KernelPtr makeOneDnnConv(const KernelRequest& request, const ConvShape& shape);

}  // namespace lz
