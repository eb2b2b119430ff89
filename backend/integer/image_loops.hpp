// The inner loops of the integer kernels that work on each channel alone.
#pragma once

#include <cstdint>
#include <span>

#include "backend/window/walk.hpp"

namespace lz {

/// One row of a panel of channels, for a depthwise convolution. Position `i` of `to` gets pixel
/// `first + i * step` and the one `gap` after it, side by side in 16 bits, so that one step takes two taps.
struct PairedRow {
  /// The panel's first channel in the row's first pixel. Null for a row of padding.
  const uint8_t* pixels = nullptr;
  int64_t width = 0;
  int64_t pixelStride = 0;
  /// The bytes from `pixels` to the end of the tensor.
  int64_t readable = 0;
  int64_t first = 0;
  int64_t step = 1;
  int64_t gap = 1;
  int64_t count = 0;
  uint8_t padding = 0;
};
void pairPixels(const PairedRow& row, int32_t* to);

/// Pixel `i` sums `pairs[pixels[i] + tap]` times that tap's weights. Everything is one panel wide.
struct DepthwiseSums {
  const int32_t* pairs = nullptr;
  std::span<const int64_t> pixels;
  std::span<const int64_t> taps;
  /// Each channel's total of weights, then the taps' pairs of them.
  const int32_t* weights = nullptr;
  int zero = 0;
  int32_t* sums = nullptr;
};
void sumDepthwise(const DepthwiseSums& job);

/// Winograd's transforms in integers take channels in multiples of this.
inline constexpr int64_t kWinogradChannels = 16;

/// Turns the square of `tile + 2` pixels at `from` into points that lie `pointStride` apart.
void winogradFromInput(int tile, const int16_t* from, int64_t rowStride, int64_t channels, int16_t* to,
                       int64_t pointStride);

/// Turns one panel's sums at the points into those of the first `rows` by `columns` pixels of a tile.
struct WinogradTile {
  const int32_t* points = nullptr;
  int64_t pointStride = 0;
  int32_t* sums = nullptr;
  int64_t rowStride = 0;
  int64_t rows = 0;
  int64_t columns = 0;
  bool accumulate = false;
};
void winogradToOutput(int tile, const WinogradTile& job);

void takeLargestBytes(const PixelRun& run, int64_t channels, const uint8_t* source, uint8_t* target);

}  // namespace lz
