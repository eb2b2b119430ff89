// The inner loops of integer products: bytes times int8 weights, summed exactly in 32 bits, then scaled.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "lazulite/dtype.hpp"

namespace lz {

/// Each lane of a vector sums a few neighbouring products in one step.
struct IntegerFormat {
  /// The columns that are summed at once: two vectors.
  int64_t panel;
  /// 4 where the CPU multiplies bytes into 32 bits. Elsewhere 2, of operands that are widened to 16 bits,
  /// since the instruction for pairs of bytes saturates.
  int64_t productsPerStep;
};
IntegerFormat integerFormat();

/// A step reads this much of a row of the left operand, and of a column of 16-bit weights.
inline constexpr int64_t kStepBytes = 4;
inline constexpr int64_t kIntegerTileRows = 6;

/// Row `r` of the left operand is made of a run of `steps` steps at `left + rows[r] + run`, for each run.
struct PanelProduct {
  const std::byte* left = nullptr;
  std::span<const int64_t> rows;
  std::span<const int64_t> runs;
  int64_t steps = 0;
  /// [runs, steps, panel, products of a step]
  const void* weights = nullptr;
  /// How many of the panel's columns count.
  int64_t columns = 0;
  /// What each column's sum starts from. Null for 0.
  const int32_t* start = nullptr;
  /// [rows, panel]
  int32_t* sums = nullptr;
};

/// With int8 weights, and uint8 or int16 on the left as the format says. `widened` has room for the weights
/// in 16 bits.
void multiplyBytePanel(const PanelProduct& product, int16_t* widened);
/// With int16 on both sides. The sums wrap.
void multiplyWordPanel(const PanelProduct& product);

/// `to[i] = from[i] - zero`
void centerBytes(const uint8_t* from, int64_t count, int zero, int16_t* to);

/// A factor times one number, or times one for each column.
struct ColumnValues {
  const float* data = nullptr;
  bool perColumn = false;
  float factor = 1;
};

/// Int32 results are the sums. Float32 ones are `sum * scale + bias`. UInt8 ones are that, rounded, plus
/// `zero`, within `low` and `high`.
struct SumScaling {
  DType dtype = DType::Float32;
  ColumnValues scale;
  ColumnValues bias;
  float zero = 0;
  float low = 0;
  float high = 0;
};

/// Writes one panel's `columns` from `firstColumn` on, into rows that start at `to` and are `stride` long.
void scaleSums(const int32_t* sums, int64_t rows, int64_t firstColumn, int64_t columns,
               const SumScaling& scaling, void* to, int64_t stride);

}  // namespace lz
