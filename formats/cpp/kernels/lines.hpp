// Ops that go along the middle axis of a tensor [outer, size, inner] in order.
#pragma once

#include <cmath>
#include <type_traits>

#include "formats/cpp/kernels/vector.hpp"

namespace lz::portable {

struct Lines {
  Size outer;
  Size size;
  Size inner;

  Size start(Size line) const { return line / inner * size * inner + line % inner; }
};

/// The first of equals wins, and the first NaN beats all.
template <typename T>
[[gnu::noinline]] void findExtremes(const Lines& lines, bool smallest, const T* x, std::int64_t* found) {
  for (Size line = 0; line < lines.outer * lines.inner; ++line) {
    const T* values = x + lines.start(line);
    Size best = 0;
    for (Size i = 1; i < lines.size && !std::isnan(values[best * lines.inner]); ++i) {
      const T value = values[i * lines.inner];
      if (!(smallest ? value >= values[best * lines.inner] : value <= values[best * lines.inner])) best = i;
    }
    found[line] = best;
  }
}

template <typename T>
[[gnu::noinline]] void accumulate(const Lines& lines, bool multiplies, bool reverses, const T* x, T* y) {
  for (Size line = 0; line < lines.outer * lines.inner; ++line) {
    std::conditional_t<std::is_floating_point_v<T>, double, std::uint64_t> running = multiplies ? 1 : 0;
    for (Size i = 0; i < lines.size; ++i) {
      const Size at = lines.start(line) + (reverses ? lines.size - 1 - i : i) * lines.inner;
      running = multiplies ? running * x[at] : running + x[at];
      y[at] = static_cast<T>(running);
    }
  }
}

}  // namespace lz::portable
