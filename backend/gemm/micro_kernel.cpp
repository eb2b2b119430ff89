// The inner loops of the float32 matrix product: a tile of the result stays in registers over the depth.
#include "backend/gemm/micro_kernel.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/gemm/micro_kernel.cpp"
#include <hwy/foreach_target.h>

#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include "backend/finish-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lz::HWY_NAMESPACE {
namespace {

using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;
constexpr int64_t kLanes = hn::MaxLanes(Floats{});
// Three quarters of the registers hold sums, and the rest a row of the panel and an element of `a`.
constexpr int kPanelVectors = HWY_REGISTERS >= 32 ? 4 : 2;
constexpr int64_t kPanelWidth = kPanelVectors * kLanes;

constexpr int64_t kCacheLine = 64;
constexpr int kDepthPerPrefetch = 2;

// Spreads the prefetching of `Gemm::next` over the steps of the inner loop.
struct Lookahead {
  const char* position;
  int64_t step;

  HWY_INLINE void advance() {
    hwy::Prefetch(position);
    position += step;
  }
};

HWY_INLINE void fetchSome(FetchList& list) {
  for (int64_t line = 0; line < list.linesPerTile && list.runsLeft > 0; ++line) {
    __builtin_prefetch(list.run + list.position, 0, 2);
    list.position += kCacheLine / sizeof(float);
    if (list.position < list.length) continue;
    list.position = 0;
    list.run += list.stride;
    --list.runsLeft;
  }
}

template <int Rows, int Vectors>
HWY_INLINE void addOuterProduct(const float* a, int64_t aStride, const float* b,
                                Vector (&sums)[Rows][Vectors]) {
  const Floats d;
  Vector right[Vectors];
  HWY_UNROLL(4)
  for (int v = 0; v < Vectors; ++v) right[v] = hn::LoadU(d, b + v * kLanes);
  HWY_UNROLL(6)
  for (int r = 0; r < Rows; ++r) {
    const Vector left = hn::Set(d, a[r * aStride]);
    HWY_UNROLL(4)
    for (int v = 0; v < Vectors; ++v) sums[r][v] = hn::MulAdd(left, right[v], sums[r][v]);
  }
}

template <int Rows, int Vectors>
HWY_INLINE void multiplyTile(const Gemm<float>& p, const float* a, const float* b, int64_t bStride, float* c,
                             int64_t cStride, int64_t column, bool isInPlace, Lookahead& ahead) {
  const Floats d;
  // A small tile has too few sums to hide the latency of a multiply-add, so it keeps several sets.
  constexpr int kSets = Rows * Vectors <= 2 ? 4 : Rows * Vectors <= 6 ? 2 : 1;
  Vector sums[kSets][Rows][Vectors];
  HWY_UNROLL(24)
  for (int i = 0; i < kSets * Rows * Vectors; ++i) {
    sums[i / Vectors / Rows][i / Vectors % Rows][i % Vectors] = hn::Zero(d);
  }
  HWY_UNROLL(24)
  for (int i = 0; i < Rows * Vectors; ++i) hwy::Prefetch(c + i / Vectors * cStride + i % Vectors * kLanes);
  if (isInPlace && p.finish.addend != nullptr) {
    HWY_UNROLL(24)
    for (int i = 0; i < Rows * Vectors; ++i)
      hwy::Prefetch(p.finish.addend + (c - p.c) + i / Vectors * cStride + i % Vectors * kLanes);
  }

  const int64_t rowStride = p.a.rowStride;
  const int64_t step = p.a.columnStride;
  int64_t left = p.depth;
  constexpr int kUnroll = std::max(kSets, kDepthPerPrefetch);
  for (; left >= kUnroll; left -= kUnroll) {
    HWY_UNROLL(4)
    for (int i = 0; i < kUnroll; ++i, a += step, b += bStride) {
      addOuterProduct(a, rowStride, b, sums[i % kSets]);
      if (i % kDepthPerPrefetch == 0) ahead.advance();
    }
  }
  for (; left > 0; --left, a += step, b += bStride) addOuterProduct(a, rowStride, b, sums[0]);
  // Strided runs are as many as the depth, so one tile has seen to them.
  if (ahead.step > kCacheLine) ahead.step = 0;

  Vector totals[Rows * Vectors];
  HWY_UNROLL(24)
  for (int i = 0; i < Rows * Vectors; ++i) {
    totals[i] = sums[0][i / Vectors][i % Vectors];
    HWY_UNROLL(4)
    for (int set = 1; set < kSets; ++set) totals[i] = hn::Add(totals[i], sums[set][i / Vectors][i % Vectors]);
  }
  const auto offsetOf = [&](int i) { return i / Vectors * cStride + i % Vectors * kLanes; };
  if (isInPlace && p.accumulate) {
    HWY_UNROLL(24)
    for (int i = 0; i < Rows * Vectors; ++i) totals[i] = hn::Add(totals[i], hn::LoadU(d, c + offsetOf(i)));
  }
  if (isInPlace && p.finish) {
    const float* bias = p.finish.bias + column;
    finishVectors(
        p.finish, totals, [&](int i) HWY_ATTR { return hn::LoadU(d, bias + i % Vectors * kLanes); },
        [&](int i) HWY_ATTR { return hn::LoadU(d, p.finish.addend + (c - p.c) + offsetOf(i)); });
  }
  HWY_UNROLL(24)
  for (int i = 0; i < Rows * Vectors; ++i) hn::StoreU(totals[i], d, c + offsetOf(i));
}

// Masked stores are slow on some CPUs, so the last vector of a row overlaps what is already finished.
HWY_NOINLINE void storeTail(const Gemm<float>& p, const float* tile, int rows, float* c, int64_t columns) {
  const Floats d;
  const bool overlaps = p.columns >= kLanes;
  for (int r = 0; r < rows; ++r, tile += kPanelWidth, c += p.cStride) {
    for (int64_t i = 0; i < columns; i += kLanes) {
      const int64_t count = std::min(kLanes, columns - i);
      const int64_t at = overlaps ? i + count - kLanes : i;
      const auto load = [&](const float* row) HWY_ATTR {
        return overlaps ? hn::LoadU(d, row + at) : hn::LoadN(d, row + at, count);
      };
      Vector sum[] = {hn::LoadU(d, tile + at)};
      const Vector old = load(c);
      if (p.accumulate) sum[0] = hn::Add(sum[0], old);
      if (p.finish) {
        finishVectors(
            p.finish, sum, [&](int) HWY_ATTR { return load(p.finish.bias + p.columns - columns); },
            [&](int) HWY_ATTR { return load(p.finish.addend + (c - p.c)); });
      }
      if (overlaps) {
        hn::StoreU(hn::IfThenElse(hn::FirstN(d, kLanes - count), old, sum[0]), d, c + at);
      } else {
        hn::StoreN(sum[0], d, c + at, count);
      }
    }
  }
}

// The last `columns` columns, fewer than a panel.
template <int Rows, int Vectors = kPanelVectors>
HWY_INLINE void multiplyTail(const Gemm<float>& p, const Panels& b, const float* a, float* c, int64_t columns,
                             Lookahead& ahead) {
  if constexpr (Vectors > 1) {
    if (columns <= (Vectors - 1) * kLanes) return multiplyTail<Rows, Vectors - 1>(p, b, a, c, columns, ahead);
  }
  const bool whole = columns == Vectors * kLanes;
  HWY_ALIGN float margined[kLanes + Rows * kPanelWidth];
  float* tile = margined + kLanes;
  multiplyTile<Rows, Vectors>(p, a, b.tail, b.tailRowStride, whole ? c : tile,
                              whole ? p.cStride : kPanelWidth, p.columns - columns, whole, ahead);
  if (whole) return;
  storeTail(p, tile, Rows, c, columns);
}

template <int Rows>
HWY_NOINLINE void multiplyRows(const Gemm<float>& p, const Panels& b, int64_t row, Lookahead ahead) {
  const float* a = p.a.data + row * p.a.rowStride;
  float* c = p.c + row * p.cStride;
  int64_t columns = p.columns;
  for (const float* panel = b.data; columns >= kPanelWidth; columns -= kPanelWidth) {
    multiplyTile<Rows, kPanelVectors>(p, a, panel, b.rowStride, c, p.cStride, p.columns - columns, true,
                                      ahead);
    if (b.next != nullptr) fetchSome(*b.next);
    panel += b.panelStride;
    c += kPanelWidth;
  }
  if (columns > 0) multiplyTail<Rows>(p, b, a, c, columns, ahead);
}

void multiplyAllPanels(const Gemm<float>& p, const Panels& b) {
  static constexpr decltype(&multiplyRows<1>) kByRows[kGemmTileRows] = {
      multiplyRows<1>, multiplyRows<2>, multiplyRows<3>, multiplyRows<4>, multiplyRows<5>, multiplyRows<6>};
  const int64_t stepsPerTile = ceilDivide(p.depth, kDepthPerPrefetch);
  const int64_t stepsPerRow = ceilDivide(p.columns, kPanelWidth) * stepsPerTile;
  const char* next = reinterpret_cast<const char*>(p.nextCount > 0 ? p.next : p.a.data);
  const int64_t step =
      p.nextCount == 0 ? 0
                       : std::min(kCacheLine, ceilDivide(p.nextCount * 4,
                                                         ceilDivide(p.rows, kGemmTileRows) * stepsPerRow));
  for (int64_t row = 0, tile = 0; row < p.rows; ++tile) {
    const int64_t left = p.rows - row;
    // Two tiles of four rows run at full speed, where one of two rows would not.
    const int64_t rows = left == 7 || left == 8 ? 4 : std::min<int64_t>(left, kGemmTileRows);
    // Of strided runs, each row of tiles fetches one cache line from half of them.
    const int64_t stride = p.nextStride * 4;
    kByRows[rows - 1](
        p, b, row,
        stride == 0 ? Lookahead{next + tile * stepsPerRow * step, step}
                    : Lookahead{next + tile / 2 * kCacheLine + tile % 2 * stepsPerTile * stride, stride});
    row += rows;
  }
}

// The dot products of `one` with `Count` rows of `many`.
template <int Count>
HWY_INLINE void dots(const Gemm<float>& p, const float* one, const float* many, int64_t stride, float* c,
                     int64_t cStep) {
  const Floats d;
  Vector sums[Count];
  HWY_UNROLL(8)
  for (Vector& sum : sums) sum = hn::Zero(d);
  int64_t k = 0;
  for (; k + kLanes <= p.depth; k += kLanes) {
    const Vector x = hn::LoadU(d, one + k);
    HWY_UNROLL(8)
    for (int i = 0; i < Count; ++i) sums[i] = hn::MulAdd(x, hn::LoadU(d, many + i * stride + k), sums[i]);
  }
  const size_t rest = p.depth - k;
  HWY_UNROLL(8)
  for (int i = 0; i < Count; ++i) {
    if (rest > 0) {
      sums[i] = hn::MulAdd(hn::LoadN(d, one + k, rest), hn::LoadN(d, many + i * stride + k, rest), sums[i]);
    }
    c[i * cStep] = hn::ReduceSum(d, sums[i]) + (p.accumulate ? c[i * cStep] : 0.0F);
  }
}

void multiplyAllDots(const Gemm<float>& p) {
  struct Side {
    const float* data;
    int64_t count, stride, cStep;
  };
  Side few{p.a.data, p.rows, p.a.rowStride, p.cStride};
  Side many{p.b.data, p.columns, p.b.columnStride, 1};
  if (few.count > many.count) std::swap(few, many);
  constexpr int kAtOnce = 8;
  for (int64_t j = 0; j < many.count;) {
    const bool several = j + kAtOnce <= many.count;
    for (int64_t i = 0; i < few.count; ++i) {
      const float* one = few.data + i * few.stride;
      float* c = p.c + i * few.cStep + j * many.cStep;
      if (several) {
        dots<kAtOnce>(p, one, many.data + j * many.stride, many.stride, c, many.cStep);
      } else {
        dots<1>(p, one, many.data + j * many.stride, many.stride, c, many.cStep);
      }
    }
    j += several ? kAtOnce : 1;
  }
}

PanelFormat floatPanelFormat() { return {kPanelWidth, kLanes}; }

}  // namespace
}  // namespace lz::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lz {

HWY_EXPORT(multiplyAllPanels);
HWY_EXPORT(multiplyAllDots);
HWY_EXPORT(floatPanelFormat);

void multiplyPanels(const Gemm<float>& product, const Panels& panels) {
  HWY_DYNAMIC_DISPATCH(multiplyAllPanels)(product, panels);
}

void multiplyByDots(const Gemm<float>& product) { HWY_DYNAMIC_DISPATCH(multiplyAllDots)(product); }

template <>
PanelFormat panelFormat<float>() {
  return HWY_DYNAMIC_DISPATCH(floatPanelFormat)();
}

}  // namespace lz
#endif
