// Runs a group of element-wise ops and reductions as one pass over tiles that stay in cache.
#pragma once

#include <initializer_list>

#include "formats/cpp/kernels/vector.hpp"

namespace lz::portable {

/// One tensor's part of a tile. Strides are in elements, and 0 where it is broadcast.
struct Block {
  void* data;
  Size step;
  Size rowStride;

  template <typename T>
  T* row(Size index) const {
    return static_cast<T*>(data) + index * rowStride;
  }
};

inline constexpr int kMostBlocks = 5;

struct Tile {
  Size rows;
  Size columns;
  /// The result, then the operands.
  Block blocks[kMostBlocks];
};

struct Pass {
  struct Place {
    /// Among the pass's tensors, or -1 for a value that has one tile of the scratch memory.
    int tensor;
    Size offset;
    Size elementBytes;
    Size strides[kMostAxes];
  };

  struct Op {
    void (*run)(Tile&);
    int count;
    int places[kMostBlocks];
  };

  const Place* places;
  const Op* ops;
  int opCount;
  Size tileColumns;
  Size tileRows;
  int rank;
  /// The innermost first, as in the strides. There are at least two axes.
  Size shape[kMostAxes];
};

[[gnu::noinline]] inline void runPass(const Pass& pass, std::initializer_list<const void*> tensors,
                                      Scratch scratch) {
  Size position[kMostAxes] = {};
  for (int carried = 0; carried < pass.rank;) {
    for (const Pass::Op* op = pass.ops; op != pass.ops + pass.opCount; ++op) {
      Tile tile{lesser(pass.tileRows, pass.shape[1] - position[1]),
                lesser(pass.tileColumns, pass.shape[0] - position[0]),
                {}};
      for (int i = 0; i < op->count; ++i) {
        const Pass::Place& place = pass.places[op->places[i]];
        Size element = 0;
        for (int axis = 0; place.tensor >= 0 && axis < pass.rank; ++axis)
          element += position[axis] * place.strides[axis];
        void* memory = place.tensor >= 0 ? const_cast<void*>(tensors.begin()[place.tensor]) : scratch.data;
        tile.blocks[i] = {static_cast<char*>(memory) + place.offset + element * place.elementBytes,
                          place.strides[0], place.strides[1]};
      }
      op->run(tile);
    }
    for (carried = 0; carried < pass.rank; position[carried++] = 0) {
      position[carried] += carried == 0 ? pass.tileColumns : carried == 1 ? pass.tileRows : 1;
      if (position[carried] < pass.shape[carried]) break;
    }
  }
}

}  // namespace lz::portable
