// The matrix product on one thread, on which matmuls, convolutions, attention and recurrences are built.
#pragma once

#include <algorithm>

#include "backend/finish.hpp"
#include "backend/kernel.hpp"
#include "core/shape_math.hpp"

namespace lz {

/// One of the strides is 1.
template <typename T>
struct MatrixView {
  const T* data = nullptr;
  int64_t rowStride = 0;
  int64_t columnStride = 1;

  MatrixView from(int64_t row, int64_t column) const {
    return {data + row * rowStride + column * columnStride, rowStride, columnStride};
  }
  MatrixView transposed() const { return {data, columnStride, rowStride}; }
};

/// `count` floats, rounded up to an odd number of cache lines. Rows that lie so far apart fall on all cache
/// sets.
constexpr int64_t inOddLines(int64_t count) { return (ceilDivide(count, 16) | 1) * 16; }

/// A packed matrix is a series of row-major panels of `width` columns. The last may be narrower, and is
/// padded with zeros to a multiple of `lanes`. So the panel at column `c` starts at element `c * rows`.
struct PanelFormat {
  int64_t width = 1;
  int64_t lanes = 1;

  int64_t padded(int64_t columns) const { return roundUp(columns, lanes); }
  int64_t widthAt(int64_t column, int64_t columns) const { return std::min(width, padded(columns - column)); }
};

/// On any CPU.
inline constexpr int64_t kWidestPanel = 64;

template <typename T>
PanelFormat panelFormat() {
  return {.width = kWidestPanel};
}
template <>
PanelFormat panelFormat<float>();

/// `c` [rows, columns] = `a` [rows, depth] times `b` [depth, columns].
template <typename T>
struct Gemm {
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t depth = 0;
  MatrixView<T> a;
  MatrixView<T> b = {};
  /// If set, it stands for `b`.
  const T* packedB = nullptr;
  T* c = nullptr;
  int64_t cStride = 0;
  /// Adds the product to `c`.
  bool accumulate = false;
  /// What the caller will read next. It is fetched into the cache meanwhile, and need not be valid memory.
  const T* next = nullptr;
  int64_t nextCount = 0;
  /// If set, `next` is the first of `depth` short runs that lie this far apart.
  int64_t nextStride = 0;
  /// For float32 with a depth.
  Finish finish = {};
};

/// The elements of workspace that are enough for any product up to these sizes.
int64_t gemmWorkspace(int64_t columns, int64_t depth);

/// Gets each finished part of `c` while it is in cache.
using GemmDone = FunctionRef<void(const Block&)>;

/// `workspace` is aligned to 64 bytes.
void gemm(const Gemm<float>& product, float* workspace, GemmDone done);
void gemm(const Gemm<double>& product, double* workspace, GemmDone done);
/// Wraps around, so it also serves signed integers.
void gemm(const Gemm<uint64_t>& product, uint64_t* workspace, GemmDone done);

template <typename T>
void gemm(const Gemm<T>& product, T* workspace) {
  gemm(product, workspace, [](const Block&) {});
}

void packMatrix(MatrixView<float> matrix, int64_t rows, int64_t columns, float* packed);

/// Into how many parts a product is cut along each dimension, one part for each thread.
struct GemmSplit {
  int rows = 1;
  int columns = 1;
  int depth = 1;

  int parts() const { return rows * columns * depth; }
};

/// The cheapest split into at most `threads` parts. A split of the depth needs a sum of the parts afterwards.
GemmSplit splitGemm(int64_t rows, int64_t columns, int64_t depth, int threads, bool maySplitDepth);

/// How many of `threads` are worth waking for this many multiply-adds.
int threadsForProducts(double products, int threads);

}  // namespace lz
