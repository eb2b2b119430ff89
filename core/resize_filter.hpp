// Resizing one axis as a sparse matrix.
#pragma once

#include <vector>

#include "core/attributes.hpp"

namespace lz {

/// Element `i` of the result is the weighted sum of the entries from `starts[i]` up to `starts[i + 1]`.
struct ResizeFilter {
  struct Entry {
    int64_t source = 0;
    double weight = 0;
  };

  /// The filter of the gradient, given the number of sources.
  ResizeFilter transposed(int64_t sources) const;

  Ints starts = {0};
  std::vector<Entry> entries;
};

/// `attributes` are those of `Op::Resize`.
ResizeFilter resizeFilter(const Attributes& attributes, int64_t inputSize, int64_t outputSize);

}  // namespace lz
