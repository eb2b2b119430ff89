#include "backend/gemm/zero_rows.hpp"

#include "backend/team.hpp"

namespace lz {
namespace {

// A further product packs `b` again, or passes over `c` again, which takes about as long as this many rows.
constexpr int64_t kLeastGap = 18;

// The rows of a matrix as it lies in memory.
struct Rows {
  const float* data;
  int64_t stride;
  int64_t count;
  int64_t length;

  bool isZero(int64_t row) const {
    // In stretches that the compiler makes vectors of.
    constexpr int64_t kStretch = 16;
    const float* values = data + row * stride;
    int64_t first = 0;
    for (; first + kStretch <= length; first += kStretch) {
      int nonzero = 0;
      for (int64_t i = 0; i < kStretch; ++i) nonzero |= values[first + i] != 0 ? 1 : 0;
      if (nonzero != 0) return false;
    }
    return std::all_of(values + first, values + length, [](float value) { return value == 0; });
  }

  /// The first long run of zero rows from `start` on, or an empty one at the end.
  Range nextGap(int64_t start) const {
    for (int64_t probe = start + kLeastGap - 1; probe < count; probe += kLeastGap) {
      if (!isZero(probe)) continue;
      Range gap{probe, probe + 1};
      while (gap.begin > start && isZero(gap.begin - 1)) --gap.begin;
      while (gap.end < count && isZero(gap.end)) ++gap.end;
      if (gap.size() >= kLeastGap) return gap;
    }
    return {count, count};
  }
};

void clear(const Gemm<float>& p, Range rows, GemmDone done) {
  // A few rows at a time, which the epilogue then finds in cache.
  for (int64_t first = rows.begin; first < rows.end; first += kLeastGap) {
    const int64_t end = std::min(rows.end, first + kLeastGap);
    for (int64_t row = first; row < end; ++row) std::fill_n(p.c + row * p.cStride, p.columns, 0.0F);
    done({first, end - first, 0, p.columns});
  }
}

void skipRows(const Gemm<float>& p, GemmDone done, Multiply multiply) {
  const Rows rows{p.a.data, p.a.rowStride, p.rows, p.depth};
  for (int64_t start = 0; start < p.rows;) {
    const Range gap = rows.nextGap(start);
    Gemm<float> part = p;
    part.rows = gap.begin - start;
    part.a = p.a.from(start, 0);
    part.c = p.c + start * p.cStride;
    multiply(part, [&](const Block& block) {
      done({start + block.firstRow, block.rows, block.firstColumn, block.columns});
    });
    clear(p, gap, done);
    start = gap.end;
  }
}

void skipDepth(const Gemm<float>& p, GemmDone done, Multiply multiply) {
  const Rows steps{p.a.data, p.a.columnStride, p.depth, p.rows};
  Gemm<float> part = p;
  for (int64_t start = 0; start < p.depth;) {
    const Range gap = steps.nextGap(start);
    if (gap.begin > start) {
      part.depth = gap.begin - start;
      part.a = p.a.from(0, start);
      part.b = p.b.from(start, 0);
      multiply(part, [&](const Block& block) {
        if (gap.end == p.depth) done(block);
      });
      part.accumulate = true;
    }
    start = gap.end;
  }
  if (!part.accumulate) clear(p, {0, p.rows}, done);
}

}  // namespace

void multiplyAroundZeros(const Gemm<float>& product, GemmDone done, Multiply multiply) {
  if (product.rows == 0 || product.columns == 0) return;
  (product.a.columnStride == 1 ? skipRows : skipDepth)(product, done, multiply);
}

}  // namespace lz
