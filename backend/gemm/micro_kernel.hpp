// The inner loops of the float32 matrix product.
#pragma once

#include "backend/gemm/gemm.hpp"

namespace lz {

/// The rows of `c` that the micro-kernel holds in registers.
inline constexpr int kGemmTileRows = 6;
/// Up to here, a packed `b` is fetched a block ahead.
inline constexpr int64_t kMostStreamingRows = 420;

/// Runs of memory that the micro-kernel fetches into the cache, a few lines after each tile.
struct FetchList {
  const float* run = nullptr;
  int64_t stride = 0;
  int64_t length = 0;
  int64_t runsLeft = 0;
  int64_t linesPerTile = 0;
  int64_t position = 0;
};

/// Where the micro-kernel finds the right operand. Every row of a panel can be read as whole vectors.
struct Panels {
  /// The panels of full width.
  const float* data = nullptr;
  int64_t panelStride = 0;
  int64_t rowStride = 0;
  /// The columns after them.
  const float* tail = nullptr;
  int64_t tailRowStride = 0;
  /// What the next panels will be packed from.
  FetchList* next = nullptr;
};

/// Computes `product` with `panels` in place of its right operand. Reads `a` where it lies.
void multiplyPanels(const Gemm<float>& product, const Panels& panels);
/// Computes `product` as dot products. Both operands are contiguous along the depth.
void multiplyByDots(const Gemm<float>& product);

}  // namespace lz
