// Convolutions in which each channel is a group. The weight is [taps, channels].
#pragma once

#include "formats/cpp/kernels/epilogue.hpp"
#include "formats/cpp/kernels/window.hpp"

namespace lz::portable {

/// Computes `kCount` vectors of a pixel's channels at a time, from `first` on. Returns where it had to stop.
template <typename V, int kCount>
Size convolveChannels(const Pixel& pixel, Size first, Size channels, const float* x, const float* weight,
                      const Epilogue& epilogue) {
  constexpr Size kWidth = sizeof(V) == sizeof(float) ? 1 : kLanes;
  for (; first + kCount * kWidth <= channels; first += kCount * kWidth) {
    V sums[kCount] = {};
    pixel.forEachTap([&](Size tap, Size source) {
      for (int i = 0; i < kCount; ++i) {
        sums[i] += load<V>(x + source * channels + first + i * kWidth) *
                   load<V>(weight + tap * channels + first + i * kWidth);
      }
    });
    for (int i = 0; i < kCount; ++i) epilogue.finish(sums[i], 0, first + i * kWidth);
  }
  return first;
}

[[gnu::noinline]] inline void convolveDepthwise(const Window& window, Size channels, const float* x,
                                                const float* weight, const Epilogue& epilogue) {
  Pixel pixel(window, 0);
  for (Size i = 0, count = window.pixels(); i < count; ++i, pixel.advance()) {
    const Epilogue own = epilogue.from(i * channels, 0);
    Size done = convolveChannels<Floats, 4>(pixel, 0, channels, x, weight, own);
    done = convolveChannels<Floats, 1>(pixel, done, channels, x, weight, own);
    convolveChannels<float, 1>(pixel, done, channels, x, weight, own);
  }
}

}  // namespace lz::portable
