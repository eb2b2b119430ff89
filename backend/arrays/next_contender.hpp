// Skips, a vector at a time, the elements that cannot beat the best one so far.
#pragma once

#include <cstdint>

namespace lz {

/// The first position from `first` on whose element is larger (or smaller) than `bound`, or `size` if there
/// is none. Where either is NaN it stops too, and the caller decides.
template <bool kSmaller, typename T>
int64_t nextContender(const T* x, int64_t stride, int64_t first, int64_t size, T bound) {
  constexpr int kBlock = 16;
  const auto loses = [bound](T value) { return kSmaller ? value >= bound : value <= bound; };
  for (; stride == 1 && first + kBlock <= size; first += kBlock) {
    int losers = 0;
    for (int i = 0; i < kBlock; ++i) losers += loses(x[first + i]) ? 1 : 0;
    if (losers < kBlock) break;
  }
  while (first < size && loses(x[first * stride])) ++first;
  return first;
}

}  // namespace lz
