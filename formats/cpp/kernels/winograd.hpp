// 3x3 convolutions by Winograd's F(2, 3): 16 products for each 2x2 tile of the result, in place of 36.
#pragma once

#include "formats/cpp/kernels/product.hpp"
#include "formats/cpp/kernels/window.hpp"

namespace lz::portable {

/// The weight is 16 packed matrices, transformed when the code was made.
struct Winograd {
  /// Of the 4x4 sources of each tile, with a stride of 2.
  Window tiles;
  Size height;
  Size width;
  Size inputs;
  Size outputs;
};

/// Writes a tile's 16 transformed pixels, `stride` apart.
inline void transformSources(const Pixel& tile, Size channels, const float* x, float* to, Size stride) {
  const float* sources[16] = {};
  tile.forEachTap([&](Size tap, Size source) { sources[tap] = x + source * channels; });
  forEachVector(channels, [&](auto zero, Size c) {
    using V = decltype(zero);
    V rows[4][4];
    for (int i = 0; i < 4; ++i) {
      V d[4];
      for (int j = 0; j < 4; ++j) d[j] = sources[4 * i + j] ? load<V>(sources[4 * i + j] + c) : zero;
      rows[i][0] = d[0] - d[2];
      rows[i][1] = d[1] + d[2];
      rows[i][2] = d[2] - d[1];
      rows[i][3] = d[1] - d[3];
    }
    for (int j = 0; j < 4; ++j) {
      store(rows[0][j] - rows[2][j], to + j * stride + c);
      store(rows[1][j] + rows[2][j], to + (4 + j) * stride + c);
      store(rows[2][j] - rows[1][j], to + (8 + j) * stride + c);
      store(rows[1][j] - rows[3][j], to + (12 + j) * stride + c);
    }
  });
}

inline void transformProducts(const Winograd& conv, const Pixel& tile, const float* from, Size stride,
                              const Epilogue epilogue) {
  const Size top = 2 * tile.along(1).target;
  const Size left = 2 * tile.along(2).target;
  const Size rows = lesser(2, conv.height - top);
  const bool isWide = left + 1 < conv.width;
  const Size channels = conv.outputs;
  const Size line = conv.width * channels;
  const Size corner = (tile.image() * conv.height + top) * line + left * channels;
  forEachVector(channels, [&](auto zero, Size c) {
    using V = decltype(zero);
    for (Size i = 0; i < rows; ++i) {
      V sums[4];
      for (int j = 0; j < 4; ++j) {
        const auto product = [&](Size row) { return load<V>(from + (4 * row + j) * stride + c); };
        sums[j] = i == 0 ? product(0) + product(1) + product(2) : product(1) - product(2) - product(3);
      }
      epilogue.finish(sums[0] + sums[1] + sums[2], corner + i * line, c);
      if (isWide) epilogue.finish(sums[1] - sums[2] - sums[3], corner + i * line + channels, c);
    }
  });
}

[[gnu::noinline]] inline void convolveByWinograd(const Winograd& conv, const float* x, const float* weight,
                                                 const Epilogue& epilogue, Scratch scratch) {
  const Size matrixSize = (conv.outputs + kPanelColumns - 1) / kPanelColumns * kPanelColumns * conv.inputs;
  const Size most = wholeTilesOf(scratch.count / (16 * (conv.inputs + conv.outputs)));
  Product product{0, conv.outputs, conv.inputs, {conv.inputs, 1}, {}, conv.outputs};
  for (Size first = 0; first < conv.tiles.pixels(); first += product.rows) {
    const Size count = product.rows = lesser(most, conv.tiles.pixels() - first);
    float* sources = scratch.data;
    float* products = sources + 16 * count * conv.inputs;
    Pixel read(conv.tiles, first);
    Pixel written = read;
    for (Size i = 0; i < count; ++i, read.advance())
      transformSources(read, conv.inputs, x, sources + i * conv.inputs, count * conv.inputs);
    for (Size i = 0; i < 16; ++i) {
      const Epilogue plain{nullptr, nullptr, products + i * count * conv.outputs, -kInfinity, kInfinity};
      multiply(product, sources + i * count * conv.inputs, weight + i * matrixSize, plain, nullptr);
    }
    for (Size i = 0; i < count; ++i, written.advance())
      transformProducts(conv, written, products + i * conv.outputs, count * conv.outputs, epilogue);
  }
}

}  // namespace lz::portable
