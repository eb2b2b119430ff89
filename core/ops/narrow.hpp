// Weights stored in fewer bits: codes [..., stored columns] and, for integer codes, scales [..., groups].
//
// The codes' dtype says what they are: bfloat16 or float16 values; int8 multiples of a scale; or uint8 with
// two multiples in each byte, each plus 8 and the first in the low half. A row's groups are of one size.
//
// Codes of a higher rank than their scales [rows, groups], such as a convolution's, are read as that many
// rows. With two in a byte, it is their second axis that has half the weights' size.
#pragma once

#include "core/ops/families.hpp"

namespace lz {

inline constexpr int kNibbleOffset = 8;

/// The weights in a row of `codes`.
inline int64_t narrowColumns(const Type& codes) {
  return codes.shape.back() * (codes.dtype == DType::UInt8 ? 2 : 1);
}

/// The codes as rows along their last axis.
inline Type codesAsRows(const Type& codes, const Type& scales) {
  if (codes.rank() <= scales.rank()) return codes;
  return {codes.dtype, {scales.shape[0], codes.count() / scales.shape[0]}};
}

OpRows narrowOps();

}  // namespace lz
