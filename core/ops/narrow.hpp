// Weights stored in fewer bits: codes [..., stored columns] and, for integer codes, scales [..., groups].
//
// The codes' dtype says what they are: bfloat16 or float16 values; int8 multiples of a scale; or uint8 with
// two multiples in each byte, each plus 8 and the first in the low half. A row's groups are of one size.
#pragma once

#include "core/ops/families.hpp"

namespace lz {

inline constexpr int kNibbleOffset = 8;

/// The weights in a row of `codes`.
inline int64_t narrowColumns(const Type& codes) {
  return codes.shape.back() * (codes.dtype == DType::UInt8 ? 2 : 1);
}

OpRows narrowOps();

}  // namespace lz
