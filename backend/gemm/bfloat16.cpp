// Operands stay float32 in memory, and are rounded a block at a time on their way into the cache. One word
// then holds two steps of the depth, half a block apart, so a block is laid out like a float32 one of half
// the depth, however it is transposed.
#include "backend/gemm/bfloat16.hpp"

#include "backend/gemm/micro_kernel.hpp"
#include "backend/gemm/strided.hpp"

// Only this file gains from the target that has the instruction, and it alone is built for it.
#undef HWY_DISABLED_TARGETS
#define HWY_DISABLED_TARGETS \
  (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_DL | HWY_AVX3_SPR | HWY_AVX10_2 | HWY_ALL_SVE | HWY_RVV)
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/gemm/bfloat16.cpp"
#include <hwy/foreach_target.h>

#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include "backend/vector_loop-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lz::HWY_NAMESPACE {
namespace {

using Floats = hn::ScalableTag<float>;
using Words = hn::RebindToUnsigned<Floats>;
using Pairs = hn::Repartition<hwy::bfloat16_t, Floats>;
using Vector = hn::Vec<Floats>;
constexpr int64_t kLanes = hn::MaxLanes(Floats{});
constexpr int kMostVectors = HWY_REGISTERS >= 32 ? 4 : 2;

HWY_INLINE hn::Vec<Words> rounded(Vector x) {
  const auto halves = hn::DemoteTo(hn::Rebind<hwy::bfloat16_t, Floats>{}, x);
  return hn::PromoteTo(Words{}, hn::BitCast(hn::Rebind<uint16_t, Floats>{}, halves));
}

/// Pairs each element with the one `distance` after it, or with 0 if that is 0.
void pairRows(const Strided<float>& matrix, int64_t distance) {
  const Strided<float> m = matrix;
  for (int64_t row = 0; row < m.rows; ++row) {
    const float* from = m.from + row * m.fromStride;
    forEachVector<float>(m.columns, [&](auto access, int64_t i) HWY_ATTR {
      auto words = rounded(access.load(from + i));
      if (distance != 0) words = hn::Or(words, hn::ShiftLeft<16>(rounded(access.load(from + distance + i))));
      access.store(hn::BitCast(Floats{}, words), m.to + row * m.toStride + i);
    });
  }
}

// Computes a whole tile, from whatever lies past the last row of `a`, and stores the part that `p` has.
template <int Vectors = kMostVectors>
HWY_INLINE void multiplyTile(const Gemm<float>& p) {
  if constexpr (Vectors > 1) {
    if (p.columns <= (Vectors - 1) * kLanes) return multiplyTile<Vectors - 1>(p);
  }
  const Floats d;
  Vector sums[kGemmTileRows * Vectors];
  HWY_UNROLL(24)
  for (int i = 0; i < kGemmTileRows * Vectors; ++i) {
    sums[i] = hn::Zero(d);
    hwy::Prefetch(p.c + i / Vectors * p.cStride + i % Vectors * kLanes);
  }
  const float* a = p.a.data;
  const float* b = p.packedB;
  for (int64_t k = 0; k < p.depth; ++k, a += p.a.columnStride, b += Vectors * kLanes) {
    hn::Vec<Pairs> right[Vectors];
    HWY_UNROLL(4)
    for (int v = 0; v < Vectors; ++v) right[v] = hn::BitCast(Pairs{}, hn::LoadU(d, b + v * kLanes));
    HWY_UNROLL(6)
    for (int r = 0; r < kGemmTileRows; ++r) {
      const auto left = hn::BitCast(Pairs{}, hn::Set(d, a[r * p.a.rowStride]));
      HWY_UNROLL(4)
      for (int v = 0; v < Vectors; ++v) {
        Vector odd = hn::Zero(d);
        const Vector even = hn::ReorderWidenMulAccumulate(d, left, right[v], sums[r * Vectors + v], odd);
        sums[r * Vectors + v] = hn::RearrangeToOddPlusEven(even, odd);
      }
    }
  }
  const bool whole = p.rows == kGemmTileRows && p.columns == Vectors * kLanes;
  HWY_ALIGN float tile[kGemmTileRows * Vectors * kLanes];
  float* c = whole ? p.c : tile;
  const int64_t stride = whole ? p.cStride : Vectors * kLanes;
  const bool adds = whole && p.accumulate;
  HWY_UNROLL(24)
  for (int i = 0; i < kGemmTileRows * Vectors; ++i) {
    float* to = c + i / Vectors * stride + i % Vectors * kLanes;
    hn::StoreU(adds ? hn::Add(sums[i], hn::LoadU(d, to)) : sums[i], d, to);
  }
  if (!whole)
    (p.accumulate ? addRows<float> : copyRows<float>)({tile, stride, p.c, p.cStride, p.rows, p.columns});
}

void multiplyPairs(const Gemm<float>& p) {
  constexpr int64_t kWidth = kMostVectors * kLanes;
  Gemm<float> tile = p;
  for (int64_t row = 0; row < p.rows; row += kGemmTileRows) {
    tile.rows = std::min<int64_t>(kGemmTileRows, p.rows - row);
    tile.a = p.a.from(row, 0);
    for (int64_t column = 0; column < p.columns; column += kWidth) {
      tile.columns = std::min(kWidth, p.columns - column);
      tile.packedB = p.packedB + column * p.depth;
      tile.c = p.c + row * p.cStride + column;
      multiplyTile(tile);
    }
  }
}

bool isNative() { return HWY_ARCH_X86 && HWY_NATIVE_DOT_BF16; }

}  // namespace
}  // namespace lz::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lz {

HWY_EXPORT(pairRows);
HWY_EXPORT(multiplyPairs);
HWY_EXPORT(isNative);

namespace {

// In words. CPUs with the instruction have an L2 of 1 MB or more, of which a block of `b` takes 384 KB.
constexpr int64_t kBlockOfB = 96 * 1024;
// These keep a block of `a` in L1. A transposed one is three cache lines wide, so it is less deep.
constexpr int64_t kRows = 12;
constexpr int64_t kDepth = 192;
constexpr int64_t kTransposedRows = 48;
constexpr int64_t kTransposedDepth = 96;
constexpr int64_t kBlockOfA = std::max(kRows * kDepth, kTransposedRows* kTransposedDepth);
constexpr int64_t kStaging = kWidestPanel * kDepth;

int64_t evenBlock(int64_t size, int64_t limit, int64_t multiple) {
  return roundUp(ceilDivide(size, ceilDivide(size, limit)), multiple);
}

/// Rounds `from` [count, depth] into the words [count, depth / 2] at `to`, which lie as it does, with
/// `stride`.
MatrixView<float> paired(MatrixView<float> from, int64_t count, int64_t depth, float* to, int64_t stride) {
  const int64_t half = ceilDivide(depth, 2);
  const bool alongRows = from.columnStride == 1;
  const auto pair = [&](int64_t first, int64_t steps, int64_t distance) {
    const float* source = from.from(0, first).data;
    HWY_DYNAMIC_DISPATCH(pairRows)(
        alongRows ? Strided<float>{source, from.rowStride, to + first, stride, count, steps}
                  : Strided<float>{source, from.columnStride, to + first * stride, stride, steps, count},
        distance);
  };
  pair(0, depth / 2, half * from.columnStride);
  if (depth % 2 != 0) pair(half - 1, 1, 0);
  return alongRows ? MatrixView<float>{to, stride, 1} : MatrixView<float>{to, 1, stride};
}

void packPairs(MatrixView<float> b, int64_t depth, int64_t columns, float* staging, float* packed) {
  const PanelFormat format = panelFormat<float>();
  const int64_t half = ceilDivide(depth, 2);
  for (int64_t column = 0; column < columns; column += format.width) {
    const MatrixView<float> panel = b.from(0, column).transposed();
    const int64_t count = std::min(format.width, columns - column);
    float* to = packed + column * half;
    if (panel.columnStride != 1 && count == format.width) {
      paired(panel, count, depth, to, count);
    } else {
      const int64_t stride = panel.columnStride == 1 ? half : count;
      packMatrix(paired(panel, count, depth, staging, stride).transposed(), half, count, to);
    }
  }
}

}  // namespace

bool hasBFloat16DotProduct() { return HWY_DYNAMIC_DISPATCH(isNative)(); }

int64_t bfloat16Workspace() { return kBlockOfA + kStaging + kBlockOfB; }

void gemmInBFloat16(const Gemm<float>& p, float* workspace, GemmDone done) {
  if (p.rows == 0 || p.columns == 0) return;
  const bool transposed = p.a.columnStride != 1;
  const int64_t blockRows = transposed ? kTransposedRows : kRows;
  const int64_t blockDepth = evenBlock(p.depth, 2 * (transposed ? kTransposedDepth : kDepth), 2);
  const int64_t blockColumns =
      evenBlock(p.columns, (2 * kBlockOfB / blockDepth) & -kWidestPanel, panelFormat<float>().width);
  float* staging = workspace + kBlockOfA;
  float* packedB = staging + kStaging;
  for (int64_t column = 0; column < p.columns; column += blockColumns) {
    const int64_t columns = std::min(blockColumns, p.columns - column);
    for (int64_t k = 0; k < p.depth; k += blockDepth) {
      const int64_t depth = std::min(blockDepth, p.depth - k);
      packPairs(p.b.from(k, column), depth, columns, staging, packedB);
      for (int64_t row = 0; row < p.rows; row += blockRows) {
        const int64_t rows = std::min(blockRows, p.rows - row);
        HWY_DYNAMIC_DISPATCH(multiplyPairs)(
            {.rows = rows,
             .columns = columns,
             .depth = ceilDivide(depth, 2),
             .a = paired(p.a.from(row, k), rows, depth, workspace, transposed ? kTransposedRows : kDepth),
             .packedB = packedB,
             .c = p.c + row * p.cStride + column,
             .cStride = p.cStride,
             .accumulate = p.accumulate || k > 0});
        if (k + depth == p.depth) done({row, rows, column, columns});
      }
    }
  }
}

}  // namespace lz
#endif
