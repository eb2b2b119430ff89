// Resizing along one axis, by a sparse matrix that was made with the code.
#pragma once

#include "formats/cpp/kernels/vector.hpp"

namespace lz::portable {

/// The tensors are [outer, sources or targets, inner].
struct Resizing {
  Size outer;
  Size sources;
  Size targets;
  Size inner;
};

/// Target `i` is the weighted sum of the entries from `starts[i]` up to `starts[i + 1]`.
[[gnu::noinline]] inline void resize(const Resizing& sizes, const std::int64_t* starts,
                                     const std::int64_t* sources, const float* weights, const float* x,
                                     float* y) {
  const Size inner = sizes.inner;
  for (Size outer = 0; outer < sizes.outer; ++outer, x += sizes.sources * inner) {
    for (Size target = 0; target < sizes.targets; ++target, y += inner) {
      forEachVector(inner, [&](auto sum, Size j) {
        for (auto i = starts[target]; i < starts[target + 1]; ++i)
          sum += weights[i] * load<decltype(sum)>(x + sources[i] * inner + j);
        store(sum, y + j);
      });
    }
  }
}

}  // namespace lz::portable
