// Cuts a matrix product into blocks that fit the caches, and into parts for threads.
#include "backend/gemm/gemm.hpp"

#include <cblas.h>
#include <limits>

#include "backend/gemm/micro_kernel.hpp"
#include "backend/gemm/strided.hpp"
#include "backend/library_memory.hpp"
#include "backend/team.hpp"
#include "backend/upcoming.hpp"

namespace lz {
namespace {

// A tile's rows of `a` stay in L1 while a block of `b` streams past them from L2, half of which it fills.
constexpr int64_t kMaxDepth = 384;
constexpr int64_t kBlockOfB = 56 * 1024;
// What is handed to an epilogue at once.
constexpr int64_t kBlockOfC = 12 * 1024;
// Three cache lines: rows of this length fall evenly on the sets of L1.
constexpr int64_t kPackedRowsOfA = 48;
// With one tile of rows, `b` is read once, in this many streams that the prefetcher can follow.
constexpr int64_t kStreamedDepth = 16;
// With little arithmetic for each byte, the next block must fit in L2 beside this one.
constexpr int64_t kNarrowDepth = 96;
// A transposed `a` is copied for each block of columns, so those are made wider.
constexpr int64_t kTransposedDepth = 144;

// A packed `b` that few rows read comes from main memory, in blocks of which two fit in L2.
constexpr int64_t kStreamedBlock = 24 * 1024;

int64_t evenBlock(int64_t size, int64_t limit, int64_t multiple) {
  return size <= limit ? size : roundUp(ceilDivide(size, ceilDivide(size, limit)), multiple);
}

// Whether walking down a column of a matrix would keep hitting the same cache sets, or a new page.
bool thrashes(int64_t stride) { return stride % 64 == 0 || stride > 256; }

Panels packedPanels(const float* packed, int64_t depth, int64_t firstRow, int64_t columns,
                    PanelFormat format) {
  const int64_t whole = columns & -format.width;
  const int64_t tailWidth = (columns - whole + format.lanes - 1) & -format.lanes;
  return {packed + firstRow * format.width, format.width * depth, format.width,
          packed + whole * depth + firstRow * tailWidth, tailWidth};
}

// Reads `b` where it lies, but for a tail that is not made of whole vectors.
Panels plainPanels(MatrixView<float> b, int64_t depth, int64_t columns, PanelFormat format,
                   float* workspace) {
  const int64_t whole = columns & -format.width;
  if (columns % format.lanes == 0) return {b.data, format.width, b.rowStride, b.data + whole, b.rowStride};
  packMatrix(b.from(0, whole), depth, columns - whole, workspace);
  return {b.data, format.width, b.rowStride, workspace, format.padded(columns - whole)};
}

template <typename T>
void clearUnlessAccumulating(const Gemm<T>& p) {
  if (p.accumulate) return;
  for (int64_t row = 0; row < p.rows; ++row) std::fill_n(p.c + row * p.cStride, p.columns, T{});
}

int64_t deepestBlock(const Gemm<float>& p, bool streamB, bool packA) {
  if (streamB && p.columns > kWidestPanel) return kStreamedDepth;
  if (p.a.rowStride != 1 || p.depth <= kTransposedDepth) return kMaxDepth;
  const bool narrow = std::min(p.rows, p.columns) <= 96 && p.rows <= 4 * kPackedRowsOfA;
  if (narrow && !p.packedB && p.depth > kMaxDepth) return kNarrowDepth;
  return packA && p.columns * p.depth > kBlockOfB ? kTransposedDepth : kMaxDepth;
}

// The micro-kernel fetches a cache line in every other step of a tile.
int64_t fetchableBytes(const Gemm<float>& block) {
  return ceilDivide(block.rows, kGemmTileRows) * ceilDivide(block.columns, panelFormat<float>().width) *
         block.depth * 32;
}

// Picks what to fetch while `block`, which starts at `row` and `k`, is computed.
void lookAhead(const Gemm<float>& p, int64_t row, int64_t k, bool packA, Gemm<float>& block) {
  const auto follow = [&](const float* next, int64_t count) {
    block.next = next;
    block.nextCount = count;
  };
  block.nextStride = 0;
  if (p.nextCount > 0) return follow(p.next + p.nextCount * row / p.rows, p.nextCount * block.rows / p.rows);
  const Upcoming::Region upcoming = Upcoming::ofThisThread().take(fetchableBytes(block));
  if (!upcoming.empty()) {
    follow(reinterpret_cast<const float*>(upcoming.data()), std::ssize(upcoming) / 4);
  } else if (p.a.columnStride == 1 && p.a.rowStride == block.depth && p.rows > 8 * kGemmTileRows) {
    follow(p.a.from(row + 2 * kGemmTileRows, 0).data, block.rows * block.depth);
  } else if (packA && p.rows > 4 * kPackedRowsOfA) {
    follow(p.a.from(row + block.rows, k).data, kPackedRowsOfA);
    block.nextStride = p.a.columnStride;
  } else if (!p.packedB && p.a.rowStride == 1 && block.depth < p.depth) {
    // A weight's gradient: both operands are long and narrow, and the wider one costs more.
    const bool wideA = p.rows > p.columns;
    const int64_t width = wideA ? p.a.columnStride : p.b.rowStride;
    if (width != (wideA ? p.rows : block.columns) || width * block.depth > kBlockOfB) return;
    follow((wideA ? p.a.data : p.b.data) + (k + block.depth) * width + block.depth * width * row / p.rows,
           block.depth * width * block.rows / p.rows);
  }
}

// Packing would otherwise wait for main memory, with nothing to compute meanwhile.
FetchList blockToFetch(const Gemm<float>& p, Range depth, Range columns, int64_t tiles) {
  if (columns.size() <= 0 || tiles == 0) return {};
  const bool plain = p.b.columnStride == 1;
  FetchList list{p.b.from(depth.begin, columns.begin).data, plain ? p.b.rowStride : p.b.columnStride,
                 (plain ? columns : depth).size(), (plain ? depth : columns).size()};
  list.linesPerTile = ceilDivide(list.runsLeft * ceilDivide(list.length, 16), tiles);
  return list;
}

// Blocks follow each other in the packed `b`, so the next is fetched in one stream while this one is used.
void multiplyStreamed(const Gemm<float>& p, GemmDone done) {
  const PanelFormat format = panelFormat<float>();
  const int64_t blockDepth = evenBlock(p.depth, kStreamedBlock / format.width, 4);
  const int64_t blockColumns = std::max(format.width, (kStreamedBlock / p.depth) & -format.width);
  const float* const end = p.packedB + format.padded(p.columns) * p.depth;
  Gemm<float> block = p;
  block.next = p.packedB;
  for (int64_t column = 0; column < p.columns; column += blockColumns) {
    block.columns = std::min(blockColumns, p.columns - column);
    block.c = p.c + column;
    for (int64_t k = 0; k < p.depth; k += blockDepth) {
      block.depth = std::min(blockDepth, p.depth - k);
      block.a = p.a.from(0, k);
      block.accumulate = p.accumulate || k > 0;
      block.finish = k + block.depth == p.depth ? p.finish.from(0, column, p.cStride) : Finish();
      block.next += block.depth * format.padded(block.columns);
      block.nextCount =
          std::min(blockDepth * blockColumns, block.next < end ? end - block.next : p.nextCount);
      if (block.next == end) block.next = p.next;
      // A few rows only wait for the one stream, which the hardware follows by itself.
      if (p.rows <= 2) block.nextCount = 0;
      multiplyPanels(block, packedPanels(p.packedB + column * p.depth, p.depth, k, block.columns, format));
    }
    done({0, p.rows, column, block.columns});
  }
}

void multiplyBlocks(const Gemm<float>& p, float* workspace, GemmDone done) {
  const PanelFormat format = panelFormat<float>();
  const bool plain = !p.packedB && p.b.columnStride == 1;
  const bool streamB = plain && p.rows <= kGemmTileRows;
  const bool smallB = plain && p.depth * p.b.rowStride <= 4096;
  const bool packA = p.a.rowStride == 1 && thrashes(p.a.columnStride) && p.columns > format.width;
  const int64_t blockDepth = evenBlock(p.depth, deepestBlock(p, streamB, packA), 4);
  const int64_t blockColumns =
      p.columns * blockDepth <= kBlockOfB
          ? p.columns
          : evenBlock(p.columns, (kBlockOfB / blockDepth) & -format.width, format.width);
  const int64_t blockRows =
      packA ? kPackedRowsOfA : kGemmTileRows * std::max<int64_t>(4, kBlockOfC / kGemmTileRows / blockColumns);
  float* packedA = workspace;
  float* packedB = workspace + kPackedRowsOfA * blockDepth;

  Gemm<float> block = p;
  for (int64_t column = 0; column < p.columns; column += blockColumns) {
    block.columns = std::min(blockColumns, p.columns - column);
    for (int64_t k = 0; k < p.depth; k += blockDepth) {
      block.depth = std::min(blockDepth, p.depth - k);
      block.accumulate = p.accumulate || k > 0;
      Panels panels;
      FetchList next;
      if (p.packedB) {
        panels = packedPanels(p.packedB + column * p.depth, p.depth, k, block.columns, format);
      } else if (streamB || smallB) {
        panels = plainPanels(p.b.from(k, column), block.depth, block.columns, format, packedB);
      } else {
        packMatrix(p.b.from(k, column), block.depth, block.columns, packedB);
        panels = packedPanels(packedB, block.depth, 0, block.columns, format);
        const bool deeper = k + blockDepth < p.depth;
        const int64_t nextK = deeper ? k + blockDepth : 0;
        const int64_t nextColumn = deeper ? column : column + blockColumns;
        next = blockToFetch(p, {nextK, std::min(p.depth, nextK + blockDepth)},
                            {nextColumn, std::min(p.columns, nextColumn + blockColumns)},
                            ceilDivide(p.rows, kGemmTileRows) * (block.columns / format.width));
        if (next.runsLeft > 0) panels.next = &next;
      }
      for (int64_t row = 0; row < p.rows; row += blockRows) {
        block.rows = std::min(blockRows, p.rows - row);
        block.a = p.a.from(row, k);
        block.c = p.c + row * p.cStride + column;
        block.finish = k + block.depth == p.depth ? p.finish.from(row, column, p.cStride) : Finish();
        if (packA) {
          copyRows<float>({block.a.data, p.a.columnStride, packedA, kPackedRowsOfA, block.depth, block.rows});
          block.a = {packedA, 1, kPackedRowsOfA};
        }
        lookAhead(p, row, k, packA, block);
        multiplyPanels(block, panels);
        if (k + block.depth == p.depth) done({row, block.rows, column, block.columns});
      }
    }
  }
}

}  // namespace

int64_t gemmWorkspace(int64_t columns, int64_t depth) {
  const int64_t blockDepth = std::min(depth, kMaxDepth);
  return kPackedRowsOfA * blockDepth + std::min(columns * blockDepth, kBlockOfB) + kWidestPanel * blockDepth;
}

void packMatrix(MatrixView<float> matrix, int64_t rows, int64_t columns, float* packed) {
  const PanelFormat format = panelFormat<float>();
  const int64_t last = (columns - 1) & -format.width;
  if (columns % format.lanes != 0)
    std::fill_n(packed + last * rows, format.widthAt(last, columns) * rows, 0.0F);
  // A few rows or a few columns at a time, so that both sides are walked in long runs.
  const bool plain = matrix.columnStride == 1;
  const int64_t band = plain ? (columns > format.width ? 16 : rows) : 128;
  const auto packBand = [&](int64_t row, int64_t column) {
    const int64_t width = format.widthAt(column, columns);
    const int64_t down = std::min(band, rows - row);
    const int64_t across = std::min(width, columns - column);
    const float* from = matrix.from(row, column).data;
    float* to = packed + column * rows + row * width;
    if (plain) return copyRows<float>({from, matrix.rowStride, to, width, down, across});
    transposeRows<float>({from, matrix.columnStride, to, width, across, down});
  };
  if (plain) {
    for (int64_t row = 0; row < rows; row += band) {
      for (int64_t column = 0; column < columns; column += format.width) packBand(row, column);
    }
  } else {
    for (int64_t column = 0; column < columns; column += format.width) {
      for (int64_t row = 0; row < rows; row += band) packBand(row, column);
    }
  }
}

void gemm(const Gemm<float>& p, float* workspace, GemmDone done) {
  if (p.rows == 0 || p.columns == 0) return;
  const bool alongDepth = !p.packedB && !p.finish && p.a.columnStride == 1 && p.b.rowStride == 1;
  if (p.depth == 0) {
    clearUnlessAccumulating(p);
  } else if (alongDepth && std::min(p.rows, p.columns) * 16 <= std::min<int64_t>(p.depth, 96)) {
    // Too few rows to repay transposing `b`, or too few columns to fill a vector.
    multiplyByDots(p);
  } else if (!p.packedB && !p.finish && p.columns == 1 && p.cStride == 1 && p.a.rowStride == 1) {
    // A column of results is also a row, which fills the vectors.
    const Gemm<float> turned{1,       p.rows, p.depth, p.b.transposed(), p.a.transposed(),
                             nullptr, p.c,    p.rows,  p.accumulate};
    multiplyBlocks(turned, workspace, [](const Block&) {});
  } else if (p.packedB && p.a.columnStride == 1 && p.columns * p.depth > kStreamedBlock &&
             p.rows <= kMostStreamingRows) {
    return multiplyStreamed(p, done);
  } else {
    return multiplyBlocks(p, workspace, done);
  }
  done({0, p.rows, 0, p.columns});
}

void gemm(const Gemm<double>& p, double* /*workspace*/, GemmDone done) {
  if (p.rows == 0 || p.columns == 0) return;
  const auto multiply = [&](MatrixView<double> b, int64_t column, int64_t columns) {
    const auto order = [](MatrixView<double> m) { return m.columnStride == 1 ? CblasNoTrans : CblasTrans; };
    // BLAS wants a stride of at least a row's length even where there is one row.
    const auto stride = [](MatrixView<double> m, int64_t down, int64_t across) {
      return static_cast<blasint>(m.columnStride == 1 ? std::max(m.rowStride, across)
                                                      : std::max(m.columnStride, down));
    };
    const BlasBuffer buffer;
    cblas_dgemm(CblasRowMajor, order(p.a), order(b), static_cast<blasint>(p.rows),
                static_cast<blasint>(columns), static_cast<blasint>(p.depth), 1, p.a.data,
                stride(p.a, p.rows, p.depth), b.data, stride(b, p.depth, columns), p.accumulate ? 1 : 0,
                p.c + column, static_cast<blasint>(p.cStride));
  };
  if (p.depth == 0) {
    clearUnlessAccumulating(p);
  } else if (p.packedB) {
    const PanelFormat format = panelFormat<double>();
    for (int64_t column = 0; column < p.columns; column += format.width) {
      const int64_t width = format.widthAt(column, p.columns);
      multiply({p.packedB + column * p.depth, width}, column, width);
    }
  } else {
    multiply(p.b, 0, p.columns);
  }
  done({0, p.rows, 0, p.columns});
}

void gemm(const Gemm<uint64_t>& p, uint64_t* /*workspace*/, GemmDone done) {
  if (p.rows == 0 || p.columns == 0) return;
  clearUnlessAccumulating(p);
  for (int64_t row = 0; row < p.rows; ++row) {
    uint64_t* c = p.c + row * p.cStride;
    for (int64_t k = 0; k < p.depth; ++k) {
      const uint64_t a = *p.a.from(row, k).data;
      const uint64_t* b = p.b.from(k, 0).data;
      for (int64_t column = 0; column < p.columns; ++column) c[column] += a * b[column * p.b.columnStride];
    }
  }
  done({0, p.rows, 0, p.columns});
}

GemmSplit splitGemm(int64_t rows, int64_t columns, int64_t depth, int threads, bool maySplitDepth) {
  // Costs in multiply-adds: of fetching an element of `a`, packing one of `b`, and summing one of `c`.
  constexpr double kFetch = 3;
  constexpr double kPack = 6;
  constexpr double kSum = 5;
  constexpr double kSecondPass = 50000;
  // The ops before and after split the rows, so with split columns `a` and `c` pass between threads.
  constexpr double kHandOver = 4;
  const PanelFormat format = panelFormat<float>();
  const int64_t panels = ceilDivide(columns, format.width);
  GemmSplit best;
  double bestCost = std::numeric_limits<double>::infinity();
  for (int depthParts = 1; depthParts <= (maySplitDepth ? threads : 1); ++depthParts) {
    for (int columnParts = 1; columnParts <= std::min<int64_t>(threads / depthParts, panels); ++columnParts) {
      const int rowParts = static_cast<int>(std::clamp<int64_t>(rows, 1, threads / depthParts / columnParts));
      const auto m = static_cast<double>(ceilDivide(rows, rowParts));
      const auto n = static_cast<double>(std::min(columns, ceilDivide(panels, columnParts) * format.width));
      const auto k = static_cast<double>(ceilDivide(depth, depthParts));
      const double cost = k * (m * n + kFetch * m + kPack * n) +
                          (depthParts > 1 ? kSum * m * n + kSecondPass : 0) +
                          (columnParts > 1 ? kHandOver * m * (k + n) : 0);
      if (cost < bestCost) {
        bestCost = cost;
        best = {rowParts, columnParts, depthParts};
      }
    }
  }
  return best;
}

int threadsForProducts(double products, int threads) {
  // A few microseconds of work.
  constexpr double kProductsPerThread = 150000;
  return static_cast<int>(std::clamp<double>(products / kProductsPerThread, 1, threads));
}

}  // namespace lz
