// The loops that fold a tile into a result which is broadcast along its rows, its columns or both.
#pragma once

#include "formats/cpp/kernels/map.hpp"

namespace lz::portable {

template <const auto& kFunction, typename T>
void reduce(Tile& tile) {
  const Block result = tile.blocks[0];
  const Size columns = tile.columns;
  for (Size i = 0; i < tile.rows; ++i) {
    const T* x = tile.blocks[1].row<T>(i);
    T* folded = result.row<T>(i);
    Size j = 0;
    if constexpr (std::is_same_v<T, float>) {
      if (result.step != 0) {
        for (; j + kLanes <= columns; j += kLanes)
          store(kFunction(load(folded + j), load(x + j)), folded + j);
      } else if (columns >= kLanes) {
        Floats lanes = load(x);
        for (j = kLanes; j + kLanes <= columns; j += kLanes) lanes = kFunction(lanes, load(x + j));
        float row = lanes[0];
        for (Size lane = 1; lane < kLanes; ++lane) row = kFunction(row, lanes[lane]);
        *folded = kFunction(*folded, row);
      }
    }
    for (; j < columns; ++j)
      folded[j * result.step] = static_cast<T>(kFunction(folded[j * result.step], x[j]));
  }
}

}  // namespace lz::portable
