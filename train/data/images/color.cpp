// Changes the colours of images, and turns them into standardised floats.
#include <array>
#include <cmath>
#include <utility>

#include "core/message.hpp"
#include "train/data/images/pixels.hpp"

namespace lz {
namespace {

/// ITU-R BT.601's luma, in 16-bit fixed point.
uint8_t greyOf(const uint8_t* rgb) {
  return static_cast<uint8_t>((19595 * rgb[0] + 38470 * rgb[1] + 7471 * rgb[2] + 0x8000) >> 16);
}

/// `factor` of the way from `base` to `value`, rounded down as in torchvision.
uint8_t blend(float base, float value, float factor) {
  return static_cast<uint8_t>(std::clamp(base + factor * (value - base), 0.0F, 255.0F));
}

Tensor blendWithLevel(const Tensor& image, float level, double factor) {
  const Pixels from(image);
  std::array<uint8_t, 256> table{};
  for (int value = 0; value < 256; ++value) {
    table[value] = blend(level, static_cast<float>(value), static_cast<float>(factor));
  }
  Tensor result(image.type());
  std::transform(from.data, from.data + image.count(), bytesOf(result),
                 [&](uint8_t value) { return table[value]; });
  return result;
}

/// `change(from, to)` for each pixel of a colour image. A grey one stays as it is.
template <typename Change>
Tensor mapColors(const Tensor& image, Change change) {
  const Pixels from(image);
  if (from.channels == 1) return image;
  Tensor result(image.type());
  uint8_t* to = bytesOf(result);
  for (int64_t i = 0, count = image.count(); i < count; i += 3) change(from.data + i, to + i);
  return result;
}

}  // namespace

Tensor withChannels(const Tensor& image, int channels) {
  const Pixels from(image);
  if (channels != 1 && channels != 3) fail("an image has 1 or 3 channels, not ", channels);
  if (from.channels == channels) return image;
  Tensor result = newImage(from.height, from.width, channels);
  uint8_t* to = bytesOf(result);
  for (int64_t i = 0; i < from.height * from.width; ++i) {
    if (channels == 1) {
      to[i] = greyOf(from.data + 3 * i);
    } else {
      std::fill_n(to + 3 * i, 3, from.data[i]);
    }
  }
  return result;
}

Tensor withReversedChannels(const Tensor& image) {
  return mapColors(image, [](const uint8_t* from, uint8_t* to) { std::reverse_copy(from, from + 3, to); });
}

Tensor scaleBrightness(const Tensor& image, double factor) { return blendWithLevel(image, 0, factor); }

Tensor scaleContrast(const Tensor& image, double factor) {
  const Tensor grey = withChannels(image, 1);
  int64_t total = 0;
  for (const uint8_t value : grey.values<uint8_t>()) total += value;
  return blendWithLevel(image, std::round(static_cast<float>(total) / static_cast<float>(grey.count())),
                        factor);
}

Tensor scaleSaturation(const Tensor& image, double factor) {
  return mapColors(image, [factor = static_cast<float>(factor)](const uint8_t* from, uint8_t* to) {
    const float grey = greyOf(from);
    for (int c = 0; c < 3; ++c) to[c] = blend(grey, from[c], factor);
  });
}

Tensor shiftHue(const Tensor& image, double shift) {
  // The wheel is measured in sixths, from red. A shift keeps a pixel's largest and smallest channel.
  return mapColors(image, [sixths = static_cast<float>(6 * shift)](const uint8_t* from, uint8_t* to) {
    const auto largest = static_cast<int>(std::max_element(from, from + 3) - from);
    const float value = from[largest];
    const float chroma = value - static_cast<float>(*std::min_element(from, from + 3));
    const auto lean = static_cast<float>(from[(largest + 1) % 3] - from[(largest + 2) % 3]);
    const float hue = static_cast<float>(2 * largest) + lean / std::max(chroma, 1.0F) + sixths;
    for (int c = 0; c < 3; ++c) {
      const float away = std::abs(hue - static_cast<float>(2 * c));
      const float distance = std::min(away, std::abs(away - 6));
      to[c] = static_cast<uint8_t>(std::lrint(value - chroma * std::clamp(distance - 1, 0.0F, 1.0F)));
    }
  });
}

void requireChannelStatistics(int64_t channels, size_t means, size_t deviations) {
  if ((means > 1 && std::cmp_not_equal(means, channels)) ||
      (deviations > 1 && std::cmp_not_equal(deviations, channels))) {
    fail<ShapeError>("normalize: the image has ", channels, " channels, but there are ", means, " means and ",
                     deviations, " deviations");
  }
}

Tensor standardize(const Tensor& image, std::span<const float> mean, std::span<const float> deviation,
                   bool channelsLast) {
  const int64_t channels = image.shape()[channelsLast ? 2 : 0];
  requireChannelStatistics(channels, mean.size(), deviation.size());
  Tensor result(image.type());
  const int64_t pixels = result.count() / std::max<int64_t>(channels, 1);
  const int64_t stride = channelsLast ? channels : 1;
  for (int64_t c = 0; c < channels; ++c) {
    const float centre = mean[c % mean.size()];
    const float spread = deviation[c % deviation.size()];
    const int64_t start = channelsLast ? c : c * pixels;
    const float* from = image.values<float>().data() + start;
    float* to = result.mutableValues<float>().data() + start;
    for (int64_t i = 0; i < pixels; ++i) to[i * stride] = (from[i * stride] - centre) / spread;
  }
  return result;
}

}  // namespace lz
