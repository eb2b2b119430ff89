// Average pooling and its gradient.
#pragma once

#include "formats/cpp/kernels/window.hpp"

namespace lz::portable {

struct Averaging {
  Window window;
  Size channels;
  /// 0 to divide by the number of taps.
  Size divisor;
  bool countsPadding;

  float shareIn(const Pixel& pixel) const {
    Size taps = countsPadding ? 1 : pixel.tapCount();
    for (int i = 0; countsPadding && i < 3; ++i) {
      Axis padded = window.axes[i];
      padded.sources += padded.before + padded.after;
      padded.before = 0;
      taps *= tapsOf(padded, pixel.along(i).target, false).count;
    }
    return taps == 0 ? 0 : 1 / static_cast<float>(divisor != 0 ? divisor : taps);
  }
};

[[gnu::noinline]] inline void poolAverages(const Averaging& pool, const float* x, float* y) {
  const Size channels = pool.channels;
  Pixel pixel(pool.window, 0);
  for (Size i = 0, count = pool.window.pixels(); i < count; ++i, y += channels, pixel.advance()) {
    const float share = pool.shareIn(pixel);
    forEachVector(channels, [&](auto sum, Size c) {
      pixel.forEachTap([&](Size, Size source) { sum += load<decltype(sum)>(x + source * channels + c); });
      store(sum * share, y + c);
    });
  }
}

[[gnu::noinline]] inline void spreadAverages(const Averaging& pool, const float* dy, float* dx) {
  const Size channels = pool.channels;
  std::memset(dx, 0, pool.window.images * pool.window.sources() * channels * sizeof(float));
  Pixel pixel(pool.window, 0);
  for (Size i = 0, count = pool.window.pixels(); i < count; ++i, dy += channels, pixel.advance()) {
    const float share = pool.shareIn(pixel);
    pixel.forEachTap([&](Size, Size source) {
      for (Size c = 0; c < channels; ++c) dx[source * channels + c] += dy[c] * share;
    });
  }
}

}  // namespace lz::portable
