// Gathers the steps that are to be done to an image, and does them in one pass over the pixels.
#pragma once

#include "train/data/images/resize.hpp"

namespace lz {

/// One pass does a crop, a resize, another crop, padding, a mirroring, standardising, more padding and the
/// change of layout. A step that comes out of this order first makes it compute the pixels so far.
class PendingImage {
 public:
  /// Throws unless it is an image, as `Pixels` does.
  explicit PendingImage(Tensor image);

  /// As they are after the steps so far.
  int64_t height() const { return border_.height; }
  int64_t width() const { return border_.width; }
  int64_t channels() const { return source_.shape()[2]; }
  bool givesFloats() const { return !stages_.empty(); }
  bool keepsChannelsLast() const { return channelsLast_; }

  void resize(int64_t height, int64_t width, Sampling sampling);
  /// What lies outside the image is `fill`, on the scale that the values have by now.
  void crop(Region region, float fill = 0);
  void mirrorColumns();
  /// Swaps red and blue.
  void reverseChannels();
  /// Makes floats of `(x - mean) / deviation`, with one value for all channels or one for each.
  void standardize(std::span<const float> mean, std::span<const float> deviation);
  /// If floats come out, the last resize does not round, as if the image had been floats from the start.
  void keepFractions() { keepsFractions_ = true; }
  void setChannelsLast(bool channelsLast) { channelsLast_ = channelsLast; }

  Tensor finish() const;

 private:
  /// A filled rectangle, with something smaller at `top` and `left` within it.
  struct Frame : Region {
    float fill = 0;
  };
  /// By the channels of the source.
  struct Stage {
    float mean[3];
    float deviation[3];
  };

  void startFrom(Tensor image);
  /// Computes the pixels, and leaves standardising and the layout pending.
  void settle();
  bool isPadded() const { return canvas_.height != window_.height || canvas_.width != window_.width; }
  bool hasBorder() const { return border_.height != canvas_.height || border_.width != canvas_.width; }
  float standardized(float value, int64_t channel) const;
  template <typename Out, typename In, typename Convert>
  void write(Tensor& result, const Convert& convert) const;

  Tensor source_;
  Resizing resizing_;
  /// The part of the resized image that is kept.
  Region window_;
  /// Around the window, before standardising.
  Frame canvas_;
  /// Around the canvas, after it.
  Frame border_;
  bool mirrors_ = false;
  bool reverses_ = false;
  bool channelsLast_ = true;
  bool keepsFractions_ = false;
  std::vector<Stage> stages_;
};

}  // namespace lz
