// Turns a block of a narrow matrix into floats.
#pragma once

#include "backend/kernel.hpp"

namespace lz {

/// See core/ops/narrow.hpp. Leading axes count as rows.
struct NarrowMatrix {
  DType dtype = DType::Int8;
  int64_t columns = 0;
  int64_t groups = 1;
  const void* codes = nullptr;
  const float* scales = nullptr;
};

/// The block's first column and its number of columns are even if a byte holds two codes.
void widenBlock(const NarrowMatrix& matrix, const Block& block, float* to, int64_t toStride);

}  // namespace lz
