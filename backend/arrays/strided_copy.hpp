// Copies a box of elements between two strided views: the one loop nest behind every movement kernel.
#pragma once

#include <cstddef>
#include <vector>

#include "backend/team.hpp"
#include "core/moves.hpp"

namespace lz {

class StridedCopy {
 public:
  struct Loop {
    int64_t count = 1;
    int64_t from = 0;
    int64_t to = 0;
  };
  /// Copies `rows.count` by `columns.count` elements.
  using Tile = void (*)(const void* from, void* to, Loop rows, Loop columns);

  /// `shape` must not be empty.
  StridedCopy(const Shape& shape, const StridedView& from, const StridedView& to, size_t elementBytes);

  /// The copy is cut into pieces, of which any thread may do any.
  int64_t pieces() const { return pieces_; }
  void run(const void* from, void* to, Range pieces) const;

 private:
  std::vector<Loop> outer_;
  Loop rows_;
  Loop columns_;
  int64_t rowsPerPiece_;
  int64_t columnsPerPiece_;
  int64_t pieces_;
  int64_t fromOffset_;
  int64_t toOffset_;
  int64_t elementBytes_;
  Tile tile_;
};

}  // namespace lz
