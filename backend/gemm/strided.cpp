// Copies, sums and transposes of strided matrices.
#include "backend/gemm/strided.hpp"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/gemm/strided.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace lz::HWY_NAMESPACE {
namespace {
namespace hn = hwy::HWY_NAMESPACE;

// Uses the widest vector that fits a row, and lets the last one overlap, because rows are often short.
template <typename D, typename T>
HWY_INLINE void copyWith(D d, const Strided<T> m) {
  constexpr int64_t kLanes = hn::MaxLanes(D{});
  if constexpr (kLanes > 1) {
    if (m.columns < kLanes) return copyWith(hn::Half<D>{}, m);
  }
  const int64_t last = m.columns - kLanes;
  for (int64_t row = 0; row < m.rows; ++row) {
    const T* from = m.from + row * m.fromStride;
    T* to = m.to + row * m.toStride;
    for (int64_t i = 0; i < last; i += kLanes) hn::StoreU(hn::LoadU(d, from + i), d, to + i);
    hn::StoreU(hn::LoadU(d, from + last), d, to + last);
  }
}

template <typename T>
void copyRowsOf(const Strided<T>& matrix) {
  if (matrix.columns > 0) copyWith(hn::ScalableTag<T>{}, matrix);
}

template <typename T>
void addRowsOf(const Strided<T>& matrix) {
  const Strided<T> m = matrix;
  const hn::ScalableTag<T> d;
  constexpr int64_t kLanes = hn::MaxLanes(d);
  for (int64_t row = 0; row < m.rows; ++row) {
    const T* from = m.from + row * m.fromStride;
    T* to = m.to + row * m.toStride;
    int64_t i = 0;
    for (; i + kLanes <= m.columns; i += kLanes) {
      hn::StoreU(hn::Add(hn::LoadU(d, from + i), hn::LoadU(d, to + i)), d, to + i);
    }
    const size_t rest = m.columns - i;
    if (rest > 0)
      hn::StoreN(hn::Add(hn::LoadN(d, from + i, rest), hn::LoadN(d, to + i, rest)), d, to + i, rest);
  }
}

/// Four columns of one row in each 128-bit block, with the rows four apart.
template <typename D>
HWY_INLINE hn::Vec<D> loadBlocks(D d, const float* from, int64_t stride) {
  if constexpr (hn::MaxLanes(D{}) == 4) {
    return hn::LoadU(d, from);
  } else {
    const hn::Half<D> half;
    return hn::Combine(d, loadBlocks(half, from + hn::MaxLanes(half) * stride, stride),
                       loadBlocks(half, from, stride));
  }
}

/// Four columns of as many rows as a vector has lanes.
template <typename D>
HWY_INLINE void transposeFourColumns(D d, const float* from, int64_t fromStride, float* to,
                                     int64_t toStride) {
  const auto r0 = loadBlocks(d, from, fromStride);
  const auto r1 = loadBlocks(d, from + fromStride, fromStride);
  const auto r2 = loadBlocks(d, from + 2 * fromStride, fromStride);
  const auto r3 = loadBlocks(d, from + 3 * fromStride, fromStride);
  const auto evenLow = hn::InterleaveLower(d, r0, r2);
  const auto oddLow = hn::InterleaveLower(d, r1, r3);
  const auto evenHigh = hn::InterleaveUpper(d, r0, r2);
  const auto oddHigh = hn::InterleaveUpper(d, r1, r3);
  hn::StoreU(hn::InterleaveLower(d, evenLow, oddLow), d, to);
  hn::StoreU(hn::InterleaveUpper(d, evenLow, oddLow), d, to + toStride);
  hn::StoreU(hn::InterleaveLower(d, evenHigh, oddHigh), d, to + 2 * toStride);
  hn::StoreU(hn::InterleaveUpper(d, evenHigh, oddHigh), d, to + 3 * toStride);
}

/// Uses the widest vector that fits a column. The last block of each axis overlaps the one before it.
template <typename D>
HWY_INLINE void transposeWith(D d, const Strided<float> m) {
  constexpr int64_t kLanes = hn::MaxLanes(D{});
  if constexpr (kLanes > 4) {
    if (m.rows < kLanes) return transposeWith(hn::Half<D>{}, m);
  }
  for (int64_t i = 0; i < m.rows; i += kLanes) {
    const int64_t row = std::min(i, m.rows - kLanes);
    for (int64_t j = 0; j < m.columns; j += 4) {
      const int64_t column = std::min(j, m.columns - 4);
      transposeFourColumns(d, m.from + row * m.fromStride + column, m.fromStride,
                           m.to + column * m.toStride + row, m.toStride);
    }
  }
}

template <typename T>
void transposeRowsOf(const Strided<T>& matrix) {
  const Strided<T> m = matrix;
  if constexpr (std::is_same_v<T, float>) {
    // More rows at once would compete for the same sets of L1.
    if (m.rows >= 4 && m.columns >= 4) return transposeWith(hn::CappedTag<float, 8>{}, m);
  }
  for (int64_t row = 0; row < m.rows; ++row) {
    for (int64_t column = 0; column < m.columns; ++column) {
      m.to[column * m.toStride + row] = m.from[row * m.fromStride + column];
    }
  }
}

}  // namespace
}  // namespace lz::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lz {

template <typename T>
void copyRows(const Strided<T>& matrix) {
  HWY_EXPORT_AND_DYNAMIC_DISPATCH_T(copyRowsOf<T>)(matrix);
}

template <typename T>
void addRows(const Strided<T>& matrix) {
  HWY_EXPORT_AND_DYNAMIC_DISPATCH_T(addRowsOf<T>)(matrix);
}

template <typename T>
void transposeRows(const Strided<T>& matrix) {
  HWY_EXPORT_AND_DYNAMIC_DISPATCH_T(transposeRowsOf<T>)(matrix);
}

template void copyRows(const Strided<float>&);
template void copyRows(const Strided<double>&);
template void addRows(const Strided<float>&);
template void addRows(const Strided<double>&);
template void transposeRows(const Strided<float>&);
template void transposeRows(const Strided<double>&);

}  // namespace lz
#endif
