// Copies, sums and transposes of strided matrices, which bring operands into the shape that a product needs.
#pragma once

#include <cstdint>

namespace lz {

/// `rows` runs of `columns` elements, and where each goes.
template <typename T>
struct Strided {
  const T* from = nullptr;
  int64_t fromStride = 0;
  T* to = nullptr;
  int64_t toStride = 0;
  int64_t rows = 0;
  int64_t columns = 0;
};

// For float and double.
template <typename T>
void copyRows(const Strided<T>& matrix);
template <typename T>
void addRows(const Strided<T>& matrix);
/// Row `i` of `from` becomes column `i` of `to`.
template <typename T>
void transposeRows(const Strided<T>& matrix);

}  // namespace lz
