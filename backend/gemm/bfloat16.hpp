// The matrix product on one thread for mixed precision: operands are rounded to bfloat16, and sums are
// float32.
#pragma once

#include "backend/gemm/gemm.hpp"

namespace lz {

/// Whether `gemmInBFloat16` runs on this CPU's own bfloat16 instructions. Otherwise it is slow.
bool hasBFloat16DotProduct();

int64_t bfloat16Workspace();

/// Like `gemm`, for a product of some depth that has no `packedB`.
void gemmInBFloat16(const Gemm<float>& product, float* workspace, GemmDone done);

}  // namespace lz
