// The gradient of a convolution's weight, in the layout that the convolution reads.
#pragma once

#include "formats/cpp/kernels/convolution.hpp"

namespace lz::portable {

[[gnu::noinline]] inline void findWeightGradient(const Convolution& conv, const float* dy, const float* x,
                                                 float* gradient, Scratch scratch) {
  const Size channels = conv.groups * conv.outputs;
  float* patches = scratch.data + conv.spare;
  Product product{conv.depth(), conv.outputs, 0, {1, conv.depth()}, {channels, 1}, channels};
  for (Size first = 0; first < conv.window.pixels(); first += product.depth) {
    product.depth = lesser(conv.patchesIn(scratch), conv.window.pixels() - first);
    const Epilogue sum{nullptr, first > 0 ? gradient : nullptr, gradient, -kInfinity, kInfinity};
    for (Size group = 0; group < conv.groups; ++group) {
      gatherPatches(conv, x + group * conv.inputs, first, product.depth, patches);
      multiply(product, patches, dy + first * channels + group * conv.outputs,
               sum.from(0, group * conv.outputs), scratch.data);
    }
  }
}

[[gnu::noinline]] inline void findDepthwiseWeightGradient(const Window& window, Size channels,
                                                          const float* dy, const float* x, float* gradient) {
  std::memset(gradient, 0, window.taps() * channels * sizeof(float));
  Pixel pixel(window, 0);
  for (Size i = 0, count = window.pixels(); i < count; ++i, dy += channels, pixel.advance()) {
    pixel.forEachTap([&](Size tap, Size source) {
      for (Size c = 0; c < channels; ++c) gradient[tap * channels + c] += dy[c] * x[source * channels + c];
    });
  }
}

}  // namespace lz::portable
