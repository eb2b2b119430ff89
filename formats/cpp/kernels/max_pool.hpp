// Max pooling and its gradient.
#pragma once

#include "formats/cpp/kernels/window.hpp"

namespace lz::portable {

[[gnu::noinline]] inline void poolMaxima(const Window& window, Size channels, const float* x, float* y) {
  Pixel pixel(window, 0);
  for (Size i = 0, count = window.pixels(); i < count; ++i, y += channels, pixel.advance()) {
    forEachVector(channels, [&](auto zero, Size c) {
      auto best = zero - kInfinity;
      pixel.forEachTap([&](Size, Size source) {
        const auto value = load<decltype(zero)>(x + source * channels + c);
        best = value > best ? value : best;
        best = value != value ? value : best;  // NOLINT(misc-redundant-expression): NaN wins
      });
      store(best, y + c);
    });
  }
}

/// Where in its image each of the maxima `y` lies: the first of equals, or -1 if the window is all padding.
[[gnu::noinline]] inline void locateMaxima(const Window& window, Size channels, const float* x,
                                           const float* y, std::int32_t* positions) {
  Pixel pixel(window, 0);
  for (Size i = 0, count = window.pixels(); i < count;
       ++i, y += channels, positions += channels, pixel.advance()) {
    for (Size c = 0; c < channels; ++c) positions[c] = -1;
    pixel.forEachTap([&](Size, Size source) {
      const auto position = static_cast<std::int32_t>(source - pixel.image() * window.sources());
      for (Size c = 0; c < channels; ++c) {
        const bool loses = x[source * channels + c] < y[c];
        const std::int32_t found = positions[c];
        positions[c] = (found >= 0) | loses ? found : position;
      }
    });
  }
}

[[gnu::noinline]] inline void routeToMaxima(const Window& window, Size channels, const float* dy,
                                            const std::int32_t* positions, float* dx) {
  const Size targets = window.pixels() / window.images;
  std::memset(dx, 0, window.images * window.sources() * channels * sizeof(float));
  for (Size i = 0; i < window.pixels(); ++i, dy += channels, positions += channels) {
    float* image = dx + i / targets * window.sources() * channels;
    for (Size c = 0; c < channels; ++c) {
      if (positions[c] >= 0) image[positions[c] * channels + c] += dy[c];
    }
  }
}

}  // namespace lz::portable
