#include "train/data/images/pending_image.hpp"

#include <array>

#include "core/message.hpp"

namespace lz {
namespace {

/// One channel of the result.
template <typename T>
struct Plane {
  T* start;
  int64_t across;
  int64_t down;

  T* at(int64_t y, int64_t x) const { return start + y * down + x * across; }

  /// Fills what of `outer` lies outside `inner`.
  void fillAround(Region outer, Region inner, T value) const {
    const auto fill = [&](int64_t y, int64_t left, int64_t right) {
      for (int64_t x = left; x < right; ++x) *at(y, x) = value;
    };
    for (int64_t y = outer.top; y < outer.top + outer.height; ++y) {
      const bool crossesInner = y >= inner.top && y < inner.top + inner.height;
      fill(y, outer.left, crossesInner ? inner.left : outer.left + outer.width);
      if (crossesInner) fill(y, inner.left + inner.width, outer.left + outer.width);
    }
  }
};

}  // namespace

PendingImage::PendingImage(Tensor image) { startFrom(std::move(image)); }

void PendingImage::startFrom(Tensor image) {
  window_ = Pixels(image).whole();
  source_ = std::move(image);
  resizing_ = {window_, window_.height, window_.width};
  border_ = canvas_ = {window_};
  mirrors_ = false;
}

void PendingImage::settle() {
  if (hasBorder()) fail("an image that was padded after normalising cannot be resized or cropped any more");
  PendingImage pixels = *this;
  pixels.stages_.clear();
  pixels.reverses_ = false;
  pixels.channelsLast_ = true;
  startFrom(pixels.finish());
}

void PendingImage::resize(int64_t height, int64_t width, Sampling sampling) {
  requireImageSize(height, width);
  if (height == this->height() && width == this->width()) return;
  if (resizing_.changesSize() || isPadded() || hasBorder() || mirrors_) settle();
  resizing_ = {{resizing_.region.top + window_.top, resizing_.region.left + window_.left, window_.height,
                window_.width},
               height,
               width,
               sampling};
  window_ = {0, 0, height, width};
  border_ = canvas_ = {window_};
  if (givesFloats()) keepFractions();
}

void PendingImage::crop(Region region, float fill) {
  requireImageSize(region.height, region.width);
  const int64_t top = std::clamp<int64_t>(region.top, 0, height());
  const int64_t left = std::clamp<int64_t>(region.left, 0, width());
  const int64_t rows = std::clamp(region.top + region.height, top, height()) - top;
  const int64_t columns = std::clamp(region.left + region.width, left, width()) - left;
  const bool cuts = rows < height() || columns < width();
  const bool pads = rows < region.height || columns < region.width;
  if (!cuts && !pads) return;
  if (mirrors_ || hasBorder() || (isPadded() && (cuts || !givesFloats()))) settle();
  if (cuts) {
    window_ = {window_.top + top, window_.left + left, rows, columns};
    canvas_ = {{0, 0, rows, columns}};
  }
  border_ = {{std::clamp<int64_t>(-region.top, 0, region.height),
              std::clamp<int64_t>(-region.left, 0, region.width), region.height, region.width},
             fill};
  if (givesFloats()) return;
  canvas_ = border_;
  border_.top = border_.left = 0;
}

void PendingImage::mirrorColumns() { mirrors_ = !mirrors_; }

void PendingImage::reverseChannels() { reverses_ = !reverses_; }

void PendingImage::standardize(std::span<const float> mean, std::span<const float> deviation) {
  requireChannelStatistics(channels(), mean.size(), deviation.size());
  if (hasBorder()) fail("an image that was padded after normalising cannot be normalised again");
  Stage& stage = stages_.emplace_back();
  for (int64_t c = 0; c < channels(); ++c) {
    const int64_t inSource = reverses_ ? channels() - 1 - c : c;
    stage.mean[inSource] = mean[c % mean.size()];
    stage.deviation[inSource] = deviation[c % deviation.size()];
  }
}

float PendingImage::standardized(float value, int64_t channel) const {
  for (const Stage& stage : stages_) value = (value - stage.mean[channel]) / stage.deviation[channel];
  return value;
}

template <typename Out, typename In, typename Convert>
void PendingImage::write(Tensor& result, const Convert& convert) const {
  const int64_t count = channels();
  const int64_t step = channelsLast_ ? count : 1;
  const Region canvas{border_.top, border_.left, canvas_.height, canvas_.width};
  const Region picture{canvas.top + canvas_.top, canvas.left + canvas_.left, window_.height, window_.width};
  std::array<Plane<Out>, 3> planes{};
  for (int64_t c = 0; c < count; ++c) {
    Out* start = result.mutableValues<Out>().data() +
                 (reverses_ ? count - 1 - c : c) * (channelsLast_ ? 1 : height() * width());
    planes[c] = {mirrors_ ? start + (width() - 1) * step : start, mirrors_ ? -step : step, width() * step};
    if (hasBorder()) planes[c].fillAround({0, 0, height(), width()}, canvas, static_cast<Out>(border_.fill));
    if (isPadded())
      planes[c].fillAround(canvas, picture,
                           convert(static_cast<In>(std::clamp(canvas_.fill, 0.0F, 255.0F)), c));
  }
  if (picture.height == 0 || picture.width == 0) return;
  const bool copies = std::is_same_v<Out, uint8_t> && channelsLast_ && !mirrors_ && !reverses_;
  const RowSink<In> sink = [&](int64_t y, const In* row) {
    if (copies) {
      std::copy_n(row, picture.width * count, planes[0].at(picture.top + y, picture.left));
      return;
    }
    for (int64_t c = 0; c < count; ++c) {
      Out* __restrict to = planes[c].at(picture.top + y, picture.left);
      const In* from = row + c;
      const int64_t across = planes[c].across;
#pragma GCC unroll 4
      for (int64_t x = picture.width; x > 0; --x, to += across, from += count) *to = convert(*from, c);
    }
  };
  resizeRows(Pixels(source_), resizing_, window_, sink);
}

Tensor PendingImage::finish() const {
  const Shape shape =
      channelsLast_ ? Shape{height(), width(), channels()} : Shape{channels(), height(), width()};
  if (!givesFloats()) {
    const bool moves = resizing_.changesSize() || isPadded() || mirrors_ || reverses_ || !channelsLast_;
    if (!moves && shape == source_.shape()) return source_;
    Tensor result(DType::UInt8, shape);
    write<uint8_t, uint8_t>(result, [](uint8_t value, int64_t /*channel*/) { return value; });
    return result;
  }
  Tensor result(DType::Float32, shape);
  if (keepsFractions_) {
    write<float, float>(result,
                        [this](float value, int64_t channel) { return standardized(value, channel); });
    return result;
  }
  std::array<std::array<float, 256>, 3> table{};
  for (int64_t c = 0; c < channels(); ++c) {
    for (int value = 0; value < 256; ++value) table[c][value] = standardized(static_cast<float>(value), c);
  }
  write<float, uint8_t>(result, [&table](uint8_t value, int64_t channel) { return table[channel][value]; });
  return result;
}

}  // namespace lz
