// Big-endian elements, as IDX files and some .npy files hold them.
#pragma once

#include <algorithm>

#include "lazulite/tensor.hpp"

namespace lz {

inline Tensor fromBigEndian(Tensor tensor) {
  const size_t width = byteSize(tensor.dtype());
  if (width == 1) return tensor;
  auto* element = static_cast<std::byte*>(tensor.mutableData());
  for (const std::byte* end = element + tensor.bytes(); element != end; element += width) {
    std::reverse(element, element + width);
  }
  return tensor;
}

}  // namespace lz
