// Matrix products, a tile of registers at a time.
#pragma once

#include "formats/cpp/kernels/epilogue.hpp"
#include "formats/cpp/kernels/panels.hpp"

namespace lz::portable {

// As many rows of sums as the target's registers hold.
#if defined(__AVX512F__)
inline constexpr int kTileRows = 12;
#elif defined(__AVX__) || defined(__aarch64__)
inline constexpr int kTileRows = 6;
#else
inline constexpr int kTileRows = 2;
#endif
/// For the rows that are left over.
inline constexpr int kFewRows = kTileRows > 2 ? 2 : 1;

inline Size wholeTilesOf(Size rows) { return rows < kTileRows ? rows : rows - rows % kTileRows; }

struct Product {
  Size rows;
  Size columns;
  Size depth;
  Strides a;
  /// Zeros if the right operand is packed.
  Strides b;
  Size resultStride;
};

/// Multiplies up to `kRows` rows by one panel, while it fetches the `next`.
template <int kRows>
[[gnu::noinline]] void multiplyTile(const Product& tile, const float* a, const float* panel,
                                    const float* next, const Epilogue& epilogue) {
  constexpr int kVectors = kPanelColumns / kLanes;
  const float* rows[kRows];
  for (int i = 0; i < kRows; ++i) rows[i] = a + lesser(i, tile.rows - 1) * tile.a.row;
  Floats sums[kRows][kVectors] = {};
  for (Size k = 0, at = 0; k < tile.depth * kPanelColumns; k += kPanelColumns, at += tile.a.column) {
    __builtin_prefetch(next + k, 0, 2);
#pragma GCC unroll 12
    for (int i = 0; i < kRows; ++i) {
#pragma GCC unroll 4
      for (int j = 0; j < kVectors; ++j) sums[i][j] += rows[i][at] * load(panel + k + j * kLanes);
    }
  }
  // Indexed by constants alone, the sums stay in registers.
  float done[kRows][kPanelColumns];
#pragma GCC unroll 12
  for (int i = 0; i < kRows; ++i) {
#pragma GCC unroll 4
    for (int j = 0; j < kVectors; ++j) store(sums[i][j], &done[i][j * kLanes]);
  }
  const Epilogue own = epilogue;
  const Size stride = tile.resultStride;
  for (Size i = 0, count = tile.rows, columns = tile.columns; i < count; ++i) {
    if (columns == kPanelColumns) {
      for (Size j = 0; j < kPanelColumns; j += kLanes) own.finish(load(&done[i][j]), i * stride, j);
    } else {
      forEachVector(columns,
                    [&](auto zero, Size j) { own.finish(load<decltype(zero)>(&done[i][j]), i * stride, j); });
    }
  }
}

inline void multiplyPanel(const Product& block, const float* a, const float* panel, const float* next,
                          const Epilogue& epilogue) {
  Product tile = block;
  for (Size row = 0; row < block.rows; row += kTileRows) {
    tile.rows = lesser(kTileRows, block.rows - row);
    const auto multiplyRows = tile.rows > kFewRows ? multiplyTile<kTileRows> : multiplyTile<kFewRows>;
    multiplyRows(tile, a + row * block.a.row, panel, next, epilogue.from(row * block.resultStride, 0));
  }
}

/// Unless `b` is packed, `spare` has room for a panel of its depth or of `kPanelDepth`.
[[gnu::noinline]] inline void multiply(const Product& whole, const float* a, const float* b,
                                       const Epilogue& epilogue, float* spare) {
  const bool isPacked = whole.b.row == 0;
  const Size slices = (whole.depth + kPanelDepth - 1) / kPanelDepth;
  const Size sliceDepth = (whole.depth + slices - 1) / slices;
  Product block = whole;
  for (Size row = 0; row < whole.rows; row += kBlockRows) {
    block.rows = lesser(kBlockRows, whole.rows - row);
    for (Size k = 0; k < whole.depth; k += sliceDepth) {
      block.depth = lesser(sliceDepth, whole.depth - k);
      Epilogue slice = epilogue;
      if (k > 0) slice = {nullptr, slice.result, slice.result, slice.low, slice.high};
      if (k + block.depth < whole.depth)
        slice = {slice.bias, slice.addend, slice.result, -kInfinity, kInfinity};
      for (Size column = 0; column < whole.columns; column += kPanelColumns) {
        block.columns = lesser(kPanelColumns, whole.columns - column);
        const float* panel = isPacked ? b + column * whole.depth + k * kPanelColumns : spare;
        if (!isPacked)
          packPanel(b + k * whole.b.row + column * whole.b.column, whole.b, block.depth, block.columns,
                    spare);
        const bool hasNext = isPacked && column + kPanelColumns < whole.columns;
        multiplyPanel(block, a + row * whole.a.row + k * whole.a.column, panel,
                      hasNext ? panel + kPanelColumns * whole.depth : panel,
                      slice.from(row * whole.resultStride, column));
      }
    }
  }
}

/// `starts` holds, for each of the `count` products, where its two operands begin.
[[gnu::noinline]] inline void multiplyEach(const Product& product, Size count, const std::int64_t* starts,
                                           const float* a, const float* b, const Epilogue& epilogue,
                                           Scratch scratch) {
  for (Size i = 0; i < count; ++i) {
    multiply(product, a + starts[2 * i], b + starts[2 * i + 1],
             epilogue.from(i * product.rows * product.columns, 0), scratch.data);
  }
}

}  // namespace lz::portable
