// What a product or convolution does to its sums before it stores them.
#pragma once

#include "formats/cpp/kernels/vector.hpp"

namespace lz::portable {

struct Epilogue {
  /// One value for each column, or null.
  const float* bias;
  /// Laid out like the result, which may be the same memory. May be null.
  const float* addend;
  float* result;
  float low;
  float high;

  /// For the part of the result from `column` on of the row that starts at `row`.
  Epilogue from(Size row, Size column) const {
    return {bias ? bias + column : nullptr, addend ? addend + row + column : nullptr, result + row + column,
            low, high};
  }

  template <typename V>
  void finish(V sum, Size row, Size column) const {
    if (bias) sum += load<V>(bias + column);
    if (addend) sum += load<V>(addend + row + column);
    store(clamped(sum, splat<V>(low), splat<V>(high)), result + row + column);
  }
};

}  // namespace lz::portable
