// Reduces a strided copy to outer loops around a two-dimensional tile, and copies or transposes tiles.
#include "backend/arrays/strided_copy.hpp"

#include <hwy/highway.h>

#include <algorithm>
#include <array>

#include "backend/arrays/rows.hpp"
#include "core/shape_math.hpp"

namespace lz {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Loop = StridedCopy::Loop;

// Small enough that a transposed piece stays in L1, and that medium copies have pieces for every thread.
constexpr int64_t kPieceBytes = 16384;
// A transposed piece reads 16 source rows for long enough to be prefetched, and writes whole cache lines.
constexpr int64_t kTransposedRowBytes = 1024;
constexpr int64_t kVectorBytes = 16;

/// For at least one vector. `memcpy` costs a call for each short run, and on Zen its string instruction is
/// several times slower when the two addresses are just apart within a page, as in a shifted copy.
HWY_INLINE void copyBytes(const void* source, void* destination, int64_t bytes) {
  const auto* from = static_cast<const std::byte*>(source);
  auto* to = static_cast<std::byte*>(destination);
  int64_t at = 0;
  for (; at + 4 * kVectorBytes <= bytes; at += 4 * kVectorBytes) {
    hwy::CopyBytes<4 * kVectorBytes>(from + at, to + at);
  }
  for (; at < bytes; at += kVectorBytes) {
    const int64_t last = std::min(at, bytes - kVectorBytes);
    hwy::CopyBytes<kVectorBytes>(from + last, to + last);
  }
}

template <typename T>
void copyRun(const T* __restrict from, T* __restrict to, Loop run) {
  const auto copyWithStep = [&](int64_t step) __attribute__((always_inline)) {
#pragma omp simd
    for (int64_t i = 0; i < run.count; ++i) to[i] = from[i * step];
  };
  // A step that is known here lets the compiler vectorise the loop.
  if (run.to != 1) {
    for (int64_t i = 0; i < run.count; ++i) to[i * run.to] = from[i * run.from];
  } else if (run.from == 1 && run.count * int64_t{sizeof(T)} >= kVectorBytes) {
    copyBytes(from, to, run.count * sizeof(T));
  } else if (run.from == 0) {
    copyWithStep(0);
  } else if (run.from == -1) {
    copyWithStep(-1);
  } else if (run.from == 2) {
    copyWithStep(2);
  } else {
    copyWithStep(run.from);
  }
}

template <typename T>
void copyTile(const void* from, void* to, Loop rows, Loop columns) {
  // The longer loop goes inside once a row is too short to pay for its set-up.
  if (columns.count < 4 && rows.count > columns.count) std::swap(rows, columns);
  for (int64_t row = 0; row < rows.count; ++row) {
    copyRun(static_cast<const T*>(from) + row * rows.from, static_cast<T*>(to) + row * rows.to, columns);
  }
}

template <typename T>
constexpr int64_t kSide = kVectorBytes / sizeof(T);

/// 128-bit vectors need no dispatch, and wider ones spend on crossing lanes what they save on loads.
template <typename T>
HWY_INLINE void transposeSquare(const T* from, int64_t fromStride, T* to, int64_t toStride) {
#if HWY_TARGET == HWY_SCALAR || HWY_HAVE_SCALABLE || HWY_TARGET_IS_SVE
  copyTile<T>(from, to, {kSide<T>, 1, toStride}, {kSide<T>, fromStride, 1});
#else
  constexpr int kLanes = kSide<T>;
  const hn::Full128<T> tag;
  using Rows = std::array<hn::Vec<hn::Full128<T> >, kLanes>;
  Rows rows;
#pragma GCC unroll 16
  for (int i = 0; i < kLanes; ++i) rows[i] = hn::LoadU(tag, from + i * fromStride);
  // Each perfect shuffle rotates the bits of an element's position by one.
#pragma GCC unroll 4
  for (int rotated = 1; rotated < kLanes; rotated *= 2) {
    const Rows before = rows;
#pragma GCC unroll 8
    for (int i = 0; i < kLanes / 2; ++i) {
      rows[2 * i] = hn::InterleaveLower(tag, before[i], before[i + kLanes / 2]);
      rows[2 * i + 1] = hn::InterleaveUpper(tag, before[i], before[i + kLanes / 2]);
    }
  }
#pragma GCC unroll 16
  for (int i = 0; i < kLanes; ++i) hn::StoreU(rows[i], tag, to + i * toStride);
#endif
}

/// For a tile whose source is dense along its rows and whose destination is dense along its columns.
template <typename T>
void transposeTile(const void* source, void* destination, Loop rows, Loop columns) {
  const T* from = static_cast<const T*>(source);
  T* to = static_cast<T*>(destination);
  // The last square overlaps the one before it, so there is no remainder.
  for (int64_t nextRow = 0; nextRow < rows.count; nextRow += kSide<T>) {
    const int64_t row = std::min(nextRow, rows.count - kSide<T>);
    for (int64_t nextColumn = 0; nextColumn < columns.count; nextColumn += kSide<T>) {
      const int64_t column = std::min(nextColumn, columns.count - kSide<T>);
      transposeSquare(from + row + column * columns.from, columns.from, to + row * rows.to + column, rows.to);
    }
  }
}

/// Three planes become pixels: how every colour image enters a convolution.
template <typename T>
void interleaveTile(const void* source, void* destination, Loop rows, Loop columns) {
  const T* from = static_cast<const T*>(source);
  T* to = static_cast<T*>(destination);
  const hn::ScalableTag<T> tag;
  const auto lanes = static_cast<int64_t>(hn::Lanes(tag));
  int64_t row = 0;
  for (; row + lanes <= rows.count; row += lanes) {
    hn::StoreInterleaved3(hn::LoadU(tag, from + row), hn::LoadU(tag, from + row + columns.from),
                          hn::LoadU(tag, from + row + 2 * columns.from), tag, to + 3 * row);
  }
  copyTile<T>(from + row, to + 3 * row, {rows.count - row, 1, 3}, columns);
}

template <typename T>
void transposeAnyTile(const void* from, void* to, Loop rows, Loop columns) {
  if (rows.count >= kSide<T> && columns.count >= kSide<T>) return transposeTile<T>(from, to, rows, columns);
  if constexpr (sizeof(T) == 4) {
    if (columns.count == 3 && rows.to == 3) return interleaveTile<T>(from, to, rows, columns);
  }
  copyTile<T>(from, to, rows, columns);
}

/// Innermost last, without loops of one round, and with neighbours joined where both sides allow it.
std::vector<Loop> joinedLoops(const Shape& shape, const Ints& from, const Ints& to) {
  std::vector<Loop> loops;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const Loop loop{shape[axis], from[axis], to[axis]};
    if (loop.count == 1) continue;
    if (!loops.empty() && loops.back().from == loop.from * loop.count &&
        loops.back().to == loop.to * loop.count) {
      loops.back() = {loops.back().count * loop.count, loop.from, loop.to};
    } else {
      loops.push_back(loop);
    }
  }
  return loops;
}

}  // namespace

StridedCopy::StridedCopy(const Shape& shape, const StridedView& from, const StridedView& to,
                         size_t elementBytes)
    : outer_(joinedLoops(shape, from.strides, to.strides)),
      fromOffset_(from.offset),
      toOffset_(to.offset),
      elementBytes_(static_cast<int64_t>(elementBytes)) {
  if (outer_.size() < 2) outer_.insert(outer_.begin(), 2 - outer_.size(), Loop{});
  columns_ = outer_.back();
  outer_.pop_back();
  const auto dense =
      std::find_if(outer_.begin(), outer_.end(), [](const Loop& loop) { return loop.from == 1; });
  const bool transposes = columns_.to == 1 && columns_.from > 1 && dense != outer_.end();
  const auto rows = transposes ? dense : outer_.end() - 1;
  rows_ = *rows;
  outer_.erase(rows);

  const int64_t pieceElements = kPieceBytes / elementBytes_;
  const int64_t leastRows = transposes ? std::min(rows_.count, kTransposedRowBytes / elementBytes_) : 1;
  columnsPerPiece_ = std::min(columns_.count, pieceElements / leastRows);
  rowsPerPiece_ = std::min(rows_.count, pieceElements / columnsPerPiece_);
  pieces_ = ceilDivide(rows_.count, rowsPerPiece_) * ceilDivide(columns_.count, columnsPerPiece_);
  for (const Loop& loop : outer_) pieces_ *= loop.count;
  tile_ = visitWord(elementBytes,
                    [&]<typename T>(T) -> Tile { return transposes ? transposeAnyTile<T> : copyTile<T>; });
}

void StridedCopy::run(const void* from, void* to, Range pieces) const {
  if (pieces.size() == 0) return;
  // The position of the first piece; the others follow by counting up.
  std::array<int64_t, kMaxRank> position;
  int64_t fromOffset = fromOffset_;
  int64_t toOffset = toOffset_;
  int64_t rest = pieces.begin;
  const auto digit = [&rest](int64_t base) {
    const int64_t value = rest % base;
    rest /= base;
    return value;
  };
  int64_t column = digit(ceilDivide(columns_.count, columnsPerPiece_)) * columnsPerPiece_;
  int64_t row = digit(ceilDivide(rows_.count, rowsPerPiece_)) * rowsPerPiece_;
  for (size_t level = outer_.size(); level-- > 0;) {
    position[level] = digit(outer_[level].count);
    fromOffset += position[level] * outer_[level].from;
    toOffset += position[level] * outer_[level].to;
  }

  for (int64_t piece = pieces.begin; piece < pieces.end; ++piece) {
    tile_(static_cast<const std::byte*>(from) +
              (fromOffset + row * rows_.from + column * columns_.from) * elementBytes_,
          static_cast<std::byte*>(to) + (toOffset + row * rows_.to + column * columns_.to) * elementBytes_,
          {std::min(rowsPerPiece_, rows_.count - row), rows_.from, rows_.to},
          {std::min(columnsPerPiece_, columns_.count - column), columns_.from, columns_.to});
    column += columnsPerPiece_;
    if (column < columns_.count) continue;
    column = 0;
    row += rowsPerPiece_;
    if (row < rows_.count) continue;
    row = 0;
    for (size_t level = outer_.size(); level-- > 0;) {
      const Loop& loop = outer_[level];
      const int64_t move = ++position[level] < loop.count ? 1 : 1 - loop.count;
      fromOffset += move * loop.from;
      toOffset += move * loop.to;
      if (move == 1) break;
      position[level] = 0;
    }
  }
}

}  // namespace lz
