// Copies a box of elements between strided views: transposition, slices, padding, joining and filling.
#pragma once

#include "formats/cpp/kernels/vector.hpp"

namespace lz::portable {

struct Copy {
  struct Loop {
    Size count;
    Size from;
    Size to;
  };

  Size fromOffset;
  Size toOffset;
  int rank;
  /// The innermost first. There are at least two.
  Loop loops[kMostAxes];
};

template <typename T>
[[gnu::noinline]] void copy(const Copy& box, const T* from, T* to) {
  const Copy::Loop columns = box.loops[0];
  const Copy::Loop rows = box.loops[1];
  for (Size plane = 0;; ++plane) {
    Size source = box.fromOffset;
    Size target = box.toOffset;
    Size rest = plane;
    for (int axis = 2; axis < box.rank; rest /= box.loops[axis++].count) {
      source += rest % box.loops[axis].count * box.loops[axis].from;
      target += rest % box.loops[axis].count * box.loops[axis].to;
    }
    if (rest > 0) return;
    for (Size i = 0; i < rows.count; ++i, source += rows.from, target += rows.to) {
      if (columns.from == 1 && columns.to == 1) {
        std::memcpy(to + target, from + source, columns.count * sizeof(T));
      } else {
        for (Size j = 0; j < columns.count; ++j)
          to[target + j * columns.to] = from[source + j * columns.from];
      }
    }
  }
}

}  // namespace lz::portable
