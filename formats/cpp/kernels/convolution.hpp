// Convolutions as products of patches, which are gathered as many at a time as the scratch memory holds.
#pragma once

#include "formats/cpp/kernels/product.hpp"
#include "formats/cpp/kernels/window.hpp"

namespace lz::portable {

/// The weight is [taps, inputs, groups, outputs], or one packed matrix for each group.
struct Convolution {
  Window window;
  Size groups;
  /// Channels in each group.
  Size inputs;
  Size outputs;
  bool isPacked;
  /// The part of the scratch memory in which a panel is packed.
  Size spare;

  Size depth() const { return window.taps() * inputs; }
  Size patchesIn(Scratch scratch) const { return wholeTilesOf((scratch.count - spare) / depth()); }
};

/// `x` points to a group's first channel.
[[gnu::noinline]] inline void gatherPatches(const Convolution& conv, const float* x, Size first, Size count,
                                            float* patch) {
  const Size depth = conv.depth();
  const Size inputs = conv.inputs;
  const Size channels = conv.groups * inputs;
  const bool rowsAreDense = conv.groups == 1 && conv.window.axes[2].dilation == 1 && !conv.window.transposed;
  Pixel pixel(conv.window, first);
  for (Size i = 0; i < count; ++i, patch += depth, pixel.advance()) {
    if (pixel.tapCount() < conv.window.taps()) std::memset(patch, 0, depth * sizeof(float));
    const Size bytes = (rowsAreDense ? pixel.along(2).count : 1) * inputs * sizeof(float);
    const auto copy = [&](Size tap, Size source) {
      std::memcpy(patch + tap * inputs, x + source * channels, bytes);
    };
    rowsAreDense ? pixel.forEachRow(copy) : pixel.forEachTap(copy);
  }
}

[[gnu::noinline]] inline void convolve(const Convolution& conv, const float* x, const float* weight,
                                       const Epilogue& epilogue, Scratch scratch) {
  const Size depth = conv.depth();
  const Size channels = conv.groups * conv.outputs;
  const Size panels = (conv.outputs + kPanelColumns - 1) / kPanelColumns;
  const Size groupStride = conv.isPacked ? panels * kPanelColumns * depth : conv.outputs;
  float* patches = scratch.data + conv.spare;
  Product product{0,       conv.outputs, depth, {depth, 1}, conv.isPacked ? Strides{} : Strides{channels, 1},
                  channels};
  for (Size first = 0; first < conv.window.pixels(); first += product.rows) {
    product.rows = lesser(conv.patchesIn(scratch), conv.window.pixels() - first);
    for (Size group = 0; group < conv.groups; ++group) {
      gatherPatches(conv, x + group * conv.inputs, first, product.rows, patches);
      multiply(product, patches, weight + group * groupStride,
               epilogue.from(first * channels, group * conv.outputs), scratch.data);
    }
  }
}

}  // namespace lz::portable
