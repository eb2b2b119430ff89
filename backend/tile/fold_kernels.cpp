// The loops that reduce a tile along its rows or its columns, and the one that spreads values over rows.
#include <algorithm>
#include <limits>

#include "backend/tile/lane_kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/tile/fold_kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backend/tile/vector_ops-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lz::HWY_NAMESPACE {
namespace tile {

template <Op kOp, typename V>
HWY_INLINE V combine(V a, V b) {
  if constexpr (kOp == Op::Sum) return hn::Add(a, b);
  if constexpr (kOp == Op::Prod) return hn::Mul(a, b);
  return kOp == Op::Max ? maximum(a, b) : minimum(a, b);
}

/// Folds `count` vectors that lie `stride` apart. Four chains hide the latency, and short ones round less.
template <Op kOp, typename T, typename Load>
HWY_INLINE auto foldVectors(const T* first, int64_t count, int64_t stride, Load load) {
  constexpr int64_t kGroup = 128;
  auto total = hn::Set(Tag<T>(), identityOf<T>(kOp));
  int64_t i = 0;
  while (i + 4 <= count) {
    auto a = load(first + i * stride);
    auto b = load(first + (i + 1) * stride);
    auto c = load(first + (i + 2) * stride);
    auto e = load(first + (i + 3) * stride);
    const int64_t end = std::min(count, i + kGroup);
    for (i += 4; i + 4 <= end; i += 4) {
      a = combine<kOp>(a, load(first + i * stride));
      b = combine<kOp>(b, load(first + (i + 1) * stride));
      c = combine<kOp>(c, load(first + (i + 2) * stride));
      e = combine<kOp>(e, load(first + (i + 3) * stride));
    }
    total = combine<kOp>(total, combine<kOp>(combine<kOp>(a, b), combine<kOp>(c, e)));
  }
  for (; i < count; ++i) total = combine<kOp>(total, load(first + i * stride));
  return total;
}

template <Op kOp, typename V>
HWY_INLINE hn::TFromV<V> foldLanes(V v) {
  const hn::DFromV<V> d;
  if constexpr (kOp == Op::Sum) {
    return hn::ReduceSum(d, v);
  } else if constexpr (kOp == Op::Prod) {
    for (size_t half = hn::Lanes(d) / 2; half > 0; half /= 2) v = hn::Mul(v, hn::SlideDownLanes(d, v, half));
    return hn::GetLane(v);
  } else {
    if (!hn::AllTrue(d, hn::Eq(v, v))) return std::numeric_limits<hn::TFromV<V>>::quiet_NaN();
    return kOp == Op::Max ? hn::ReduceMax(d, v) : hn::ReduceMin(d, v);
  }
}

template <typename T, Op kOp>
void foldRows(const void* tile, int64_t rows, int64_t columns, void* totals) {
  const Tag<T> d;
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  const int64_t left = columns % lanes;
  const auto identity = hn::Set(d, identityOf<T>(kOp));
  for (int64_t row = 0; row < rows; ++row) {
    const T* values = static_cast<const T*>(tile) + row * columns;
    T& total = static_cast<T*>(totals)[row];
    auto all = foldVectors<kOp>(values, columns / lanes, lanes,
                                [&](const T* at) HWY_ATTR { return hn::LoadU(d, at); });
    if (left > 0) all = combine<kOp>(all, hn::LoadNOr(identity, d, values + columns - left, left));
    total = hn::GetLane(combine<kOp>(hn::Set(d, total), hn::Set(d, foldLanes<kOp>(all))));
  }
}

template <typename T, Op kOp>
void foldColumns(const void* tile, int64_t rows, int64_t columns, void* totals) {
  const Tag<T> d;
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  const auto* values = static_cast<const T*>(tile);
  auto* total = static_cast<T*>(totals);
  int64_t i = 0;
  for (; i + lanes <= columns; i += lanes) {
    const auto all =
        foldVectors<kOp>(values + i, rows, columns, [&](const T* at) HWY_ATTR { return hn::LoadU(d, at); });
    hn::StoreU(combine<kOp>(hn::LoadU(d, total + i), all), d, total + i);
  }
  if (const auto left = static_cast<size_t>(columns - i); left > 0) {
    const auto load = [&](const T* at) HWY_ATTR { return hn::LoadN(d, at, left); };
    hn::StoreN(combine<kOp>(load(total + i), foldVectors<kOp>(values + i, rows, columns, load)), d, total + i,
               left);
  }
}

template <typename T, Op kOp>
constexpr FoldKernels kFold = {foldRows<T, kOp>, foldColumns<T, kOp>};

template <typename T>
void spread(const T* values, int64_t rows, int64_t columns, T* tile) {
  const Tag<T> d;
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  for (int64_t row = 0; row < rows; ++row, tile += columns) {
    if (columns < lanes) {
      std::fill_n(tile, columns, values[row]);
      continue;
    }
    const auto value = hn::Set(d, values[row]);
    for (int64_t i = 0; i + lanes < columns; i += lanes) hn::StoreU(value, d, tile + i);
    hn::StoreU(value, d, tile + columns - lanes);
  }
}

}  // namespace tile

FoldKernels findFoldKernels(Op op, DType lane) {
  return visitLane(lane, [&]<typename T>(T) {
    using tile::kFold;
    if (op == Op::Sum) return kFold<T, Op::Sum>;
    if (op == Op::Prod) return kFold<T, Op::Prod>;
    return op == Op::Max ? kFold<T, Op::Max> : kFold<T, Op::Min>;
  });
}

void spreadOverTile(const void* values, int64_t rows, int64_t columns, size_t elementBytes, void* out) {
  if (elementBytes == 4)
    return tile::spread(static_cast<const float*>(values), rows, columns, static_cast<float*>(out));
  tile::spread(static_cast<const uint64_t*>(values), rows, columns, static_cast<uint64_t*>(out));
}

}  // namespace lz::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lz {

HWY_EXPORT(findFoldKernels);
HWY_EXPORT(spreadOverTile);

FoldKernels foldKernels(Op op, DType lane) { return HWY_DYNAMIC_DISPATCH(findFoldKernels)(op, lane); }

void spreadRows(const void* values, int64_t rows, int64_t columns, size_t elementBytes, void* tile) {
  HWY_DYNAMIC_DISPATCH(spreadOverTile)(values, rows, columns, elementBytes, tile);
}

}  // namespace lz
#endif
