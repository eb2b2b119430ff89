// Resizes an image along its rows, then along its columns, in fixed-point arithmetic.
#include <cmath>

#include "train/data/images/pixels.hpp"

namespace lz {
namespace {

/// Leaves 32 bits room for a pixel's 8, for the sign, and for a bicubic filter's overshoot.
constexpr int kFractionBits = 22;
constexpr int32_t kHalf = 1 << (kFractionBits - 1);

uint8_t toPixel(int32_t sum) { return static_cast<uint8_t>(std::clamp(sum >> kFractionBits, 0, 255)); }

double weightAt(ImageFilter filter, double distance) {
  const double x = std::abs(distance);
  if (filter == ImageFilter::Bilinear) return std::max(1 - x, 0.0);
  // Keys's cubic with a = -0.5.
  return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? ((-0.5 * x + 2.5) * x - 4) * x + 2 : 0;
}

/// For each position along one axis of the result, the run of source pixels that it sums.
class Taps {
 public:
  Taps(int64_t from, int64_t to, ImageFilter filter) {
    const double scale = static_cast<double>(from) / static_cast<double>(to);
    const double stretch = std::max(scale, 1.0);
    const double reach = (filter == ImageFilter::Bicubic ? 2 : 1) * stretch;
    std::vector<double> exact;
    for (int64_t i = 0; i < to; ++i) {
      const double centre = (static_cast<double>(i) + 0.5) * scale;
      int64_t first = std::min((2 * i + 1) * from / (2 * to), from - 1);
      exact.assign(1, 1);
      if (filter != ImageFilter::Nearest) {
        first = std::max<int64_t>(std::llround(centre - reach), 0);
        exact.resize(std::min<int64_t>(std::llround(centre + reach), from) - first);
        for (int64_t k = 0; k < std::ssize(exact); ++k) {
          exact[k] = weightAt(filter, (static_cast<double>(first + k) + 0.5 - centre) / stretch);
        }
      }
      add(first, exact);
    }
  }

  int64_t first(int64_t i) const { return firsts_[i]; }
  std::span<const int32_t> weights(int64_t i) const {
    return {weights_.data() + starts_[i], weights_.data() + starts_[i + 1]};
  }

 private:
  void add(int64_t first, const std::vector<double>& exact) {
    double total = 0;
    for (const double weight : exact) total += weight;
    for (const double weight : exact) {
      weights_.push_back(static_cast<int32_t>(std::lround(weight / total * (1 << kFractionBits))));
    }
    firsts_.push_back(first);
    starts_.push_back(std::ssize(weights_));
  }

  Ints firsts_;
  Ints starts_ = {0};
  std::vector<int32_t> weights_;
};

template <int Channels>
Tensor resizeRows(const Pixels& from, Region region, int64_t width, ImageFilter filter) {
  const Taps taps(region.width, width, filter);
  Tensor result = newImage(region.height, width, Channels);
  uint8_t* to = bytesOf(result);
  for (int64_t y = 0; y < region.height; ++y) {
    const uint8_t* row = from.at(region.top + y, region.left);
    for (int64_t x = 0; x < width; ++x, to += Channels) {
      const uint8_t* pixel = row + taps.first(x) * Channels;
      int32_t sums[Channels] = {};
      for (const int32_t weight : taps.weights(x)) {
#pragma GCC unroll 3
        for (int c = 0; c < Channels; ++c) sums[c] += weight * *pixel++;
      }
#pragma GCC unroll 3
      for (int c = 0; c < Channels; ++c) to[c] = toPixel(sums[c] + kHalf);
    }
  }
  return result;
}

Tensor resizeColumns(const Pixels& from, int64_t height, ImageFilter filter) {
  // A fixed count of sums that no pointer can alias is what lets the compiler vectorise the loop.
  constexpr int64_t kBlock = 32;
  const Taps taps(from.height, height, filter);
  const int64_t rowBytes = from.width * from.channels;
  Tensor result = newImage(height, from.width, from.channels);
  uint8_t* to = bytesOf(result);
  const auto sumBlock = [&](int64_t y, int64_t start, auto count) {
    const uint8_t* source = from.at(taps.first(y), 0) + start;
    int32_t sums[kBlock] = {};
    for (const int32_t weight : taps.weights(y)) {
      for (int64_t i = 0; i < count; ++i) sums[i] += weight * source[i];
      source += rowBytes;
    }
    uint8_t* block = to + y * rowBytes + start;
    for (int64_t i = 0; i < count; ++i) block[i] = toPixel(sums[i] + kHalf);
  };
  for (int64_t y = 0; y < height; ++y) {
    int64_t start = 0;
    for (; start + kBlock <= rowBytes; start += kBlock)
      sumBlock(y, start, std::integral_constant<int64_t, kBlock>());
    sumBlock(y, start, rowBytes - start);
  }
  return result;
}

}  // namespace

Tensor resizeRegion(const Tensor& image, Region region, int64_t height, int64_t width, ImageFilter filter) {
  const Pixels from(image);
  Tensor rows = width == region.width ? cropRegion(image, region, 0)
                : from.channels == 1  ? resizeRows<1>(from, region, width, filter)
                                      : resizeRows<3>(from, region, width, filter);
  return height == region.height ? rows : resizeColumns(Pixels(rows), height, filter);
}

}  // namespace lz
