// What transforms do to pixels, without their random choices.
#pragma once

#include "lazulite/image.hpp"

namespace lz {

/// A rectangle of an image.
struct Region {
  int64_t top = 0;
  int64_t left = 0;
  int64_t height = 0;
  int64_t width = 0;
};

/// Reads an image that outlives it.
struct Pixels {
  /// Throws unless `image` is uint8 [height, width, 1 or 3] and has pixels.
  explicit Pixels(const Tensor& image);
  const uint8_t* at(int64_t y, int64_t x) const { return data + (y * width + x) * channels; }
  Region whole() const { return {0, 0, height, width}; }

  const uint8_t* data;
  int64_t height;
  int64_t width;
  int64_t channels;
};

/// Throws for a side below 1, and past `kMaxImagePixels`.
void requireImageSize(int64_t height, int64_t width);
/// Uninitialised, and of a size that is checked.
Tensor newImage(int64_t height, int64_t width, int64_t channels);
inline uint8_t* bytesOf(Tensor& image) { return image.mutableValues<uint8_t>().data(); }

/// Applied in this order, they give each of the eight ways to turn and mirror an image.
struct Orientation {
  bool mirrorsColumns = false;
  bool mirrorsRows = false;
  bool transposes = false;
};
Tensor reorient(const Tensor& image, Orientation orientation);

/// Grey from colour, or colour from grey.
Tensor withChannels(const Tensor& image, int channels);
/// Swaps red and blue.
Tensor withReversedChannels(const Tensor& image);
Tensor scaleBrightness(const Tensor& image, double factor);
Tensor scaleContrast(const Tensor& image, double factor);
Tensor scaleSaturation(const Tensor& image, double factor);
Tensor shiftHue(const Tensor& image, double shift);
/// Throws unless there is one of each for all channels, or one for each.
void requireChannelStatistics(int64_t channels, size_t means, size_t deviations);
/// `image` is float32 with three axes.
Tensor standardize(const Tensor& image, std::span<const float> mean, std::span<const float> deviation,
                   bool channelsLast);

}  // namespace lz
