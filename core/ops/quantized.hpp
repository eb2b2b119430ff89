// Ops on quantised tensors.
//
// `Quantize` (x, scale, zero) is `round(x / scale) + zero` within "low" and "high", and `Dequantize` (codes,
// scale, zero) is `(codes - zero) * scale`. Both are element-wise and keep their codes in floats, so
// gradients pass. Scales are positive. `useIntegerKernels` turns what stands between them into the internal
// ops.
#pragma once

#include "core/ops/families.hpp"

namespace lz {

/// Of `IntegerConv`, which has a convolution's attributes, and `IntegerMatMul`, whose weights are [outputs,
/// inputs] unless "by_input" is set. Scales, zero points and the bias are float32.
///
/// The result's dtype says what it is: the int32 sums, the float32 numbers that they stand for, or those
/// within "least" and "most", quantised to uint8 within "low" and "high".
struct IntegerOperands {
  /// uint8 and int8.
  static constexpr int kInput = 0;
  static constexpr int kWeights = 1;
  static constexpr int kInputScale = 2;
  static constexpr int kInputZero = 3;
  /// These two have one number, or one for each output channel.
  static constexpr int kWeightScales = 4;
  static constexpr int kBias = 5;
  /// Only for a uint8 result.
  static constexpr int kResultScale = 6;
  static constexpr int kResultZero = 7;
};

OpRows quantizedOps();

}  // namespace lz
