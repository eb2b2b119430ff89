// Each row of `a` becomes a list of terms. A block of `b` stays in L1, and a part of a row of `c` in
// registers.
#include "backend/gemm/sparse.hpp"

#include "backend/gemm/strided.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/gemm/sparse.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

#ifndef LAZULITE_SPARSE_BLOCKS
#define LAZULITE_SPARSE_BLOCKS
namespace lz {
namespace {

constexpr int64_t kSparseBlock = 5 * 1024;
constexpr int64_t kSparseDepth = 80;
constexpr int64_t kSparseRows = 192;

struct Term {
  /// Of its row in the block of `b`.
  int32_t offset;
  float factor;
};

}  // namespace
}  // namespace lz
#endif

HWY_BEFORE_NAMESPACE();
namespace lz::HWY_NAMESPACE {
namespace {
namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
constexpr int64_t kLanes = hn::MaxLanes(Floats{});
// Enough sums to hide the latency of a multiply-add.
constexpr int kVectors = 8;
constexpr int64_t kWidth = kVectors * kLanes;

void listTerms(MatrixView<float> a, int64_t rows, int64_t depth, Term* terms, const Term** ends) {
  for (int64_t row = 0; row < rows; ++row) {
    const float* value = a.from(row, 0).data;
    for (int64_t k = 0; k < depth; ++k, value += a.columnStride) {
      *terms = {static_cast<int32_t>(k * kWidth), *value};
      terms += *value != 0 ? 1 : 0;
    }
    ends[row] = terms;
  }
}

HWY_INLINE void addTerms(const Term* term, const Term* end, const float* b, float* c, bool accumulate) {
  const Floats d;
  hn::Vec<Floats> sums[kVectors];
  HWY_UNROLL(8)
  for (int v = 0; v < kVectors; ++v) sums[v] = accumulate ? hn::LoadU(d, c + v * kLanes) : hn::Zero(d);
  for (; term != end; ++term) {
    const auto factor = hn::Set(d, term->factor);
    const float* row = b + term->offset;
    HWY_UNROLL(8)
    for (int v = 0; v < kVectors; ++v) sums[v] = hn::MulAdd(factor, hn::Load(d, row + v * kLanes), sums[v]);
  }
  HWY_UNROLL(8)
  for (int v = 0; v < kVectors; ++v) hn::StoreU(sums[v], d, c + v * kLanes);
}

void multiplyTerms(const Gemm<float>& p, float* workspace) {
  auto* const terms = reinterpret_cast<Term*>(workspace + kSparseBlock);
  const Term* ends[kSparseRows];
  const int64_t blockDepth =
      ceilDivide(p.depth, ceilDivide(p.depth, std::min(kSparseDepth, kSparseBlock / kWidth)));
  const int64_t blockRows = ceilDivide(p.rows, ceilDivide(p.rows, kSparseRows));
  for (int64_t first = 0; first < p.rows; first += blockRows) {
    const int64_t rows = std::min(blockRows, p.rows - first);
    for (int64_t k = 0; k < p.depth; k += blockDepth) {
      const int64_t depth = std::min(blockDepth, p.depth - k);
      listTerms(p.a.from(first, k), rows, depth, terms, ends);
      // The last columns come first, and are widened with zeros that the block before them overwrites.
      for (int64_t column = (p.columns - 1) / kWidth * kWidth; column >= 0; column -= kWidth) {
        const int64_t overlap = std::max<int64_t>(0, column + kWidth - p.columns);
        if (overlap > 0) std::fill_n(workspace, depth * kWidth, 0.0F);
        copyRows<float>(
            {p.b.from(k, column).data, p.b.rowStride, workspace + overlap, kWidth, depth, kWidth - overlap});
        float* c = p.c + first * p.cStride + column - overlap;
        for (int64_t row = 0; row < rows; ++row, c += p.cStride)
          addTerms(row == 0 ? terms : ends[row - 1], ends[row], workspace, c, p.accumulate || k > 0);
      }
    }
  }
}

}  // namespace
}  // namespace lz::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lz {

HWY_EXPORT(multiplyTerms);

int64_t sparseWorkspace(int64_t columns) {
  // A block of the widest vectors, and enough work for each element of `a` to repay listing it.
  constexpr int64_t kLeastColumns = 128;
  return columns < kLeastColumns ? 0 : kSparseBlock + 2 * (kSparseRows * kSparseDepth + 1);
}

bool isSparse(const float* values, int64_t count, int64_t columns) {
  if (sparseWorkspace(columns) == 0) return false;
  // Runs, because a pooling's pattern has periods that single samples could fall in with.
  constexpr int64_t kRuns = 13;
  const int64_t length = std::min<int64_t>(64, count / kRuns);
  int64_t others = 0;
  for (int64_t run = 0; run < kRuns; ++run) {
    const float* first = values + count * run / kRuns;
    others += length - std::count(first, first + length, 0.0F);
  }
  return 5 * others < 2 * kRuns * length;
}

void multiplySparse(const Gemm<float>& product, float* workspace) {
  HWY_DYNAMIC_DISPATCH(multiplyTerms)(product, workspace);
}

}  // namespace lz
#endif
