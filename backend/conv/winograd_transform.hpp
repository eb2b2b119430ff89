// The transforms of Winograd's convolution F(tile, 3), for tiles of 2 and 4 pixels.
#pragma once

#include <array>
#include <cstdint>

namespace lz {

/// A square of input pixels, weights or output pixels becomes a square of `tile + 2` points, or the reverse.
enum class WinogradStep : uint8_t { FromInput, FromWeights, FromOutput, ToWeights, ToOutput };

/// The arrays that stand at each place of the two squares, row by row.
struct WinogradSquares {
  static constexpr int kMostPoints = 36;
  std::array<const float*, kMostPoints> from;
  std::array<float*, kMostPoints> to;
};

/// Transforms `count` squares, one at each position of the arrays. `count` is a multiple of the vector size.
using WinogradTransform = void (*)(const WinogradSquares& squares, int64_t count);

WinogradTransform winogradTransform(WinogradStep step, int tile);

}  // namespace lz
