// Images, and transforms that agree with torchvision's. An image is a uint8 tensor [height, width, channels].
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "lazulite/tensor.hpp"

namespace lz {

inline constexpr int64_t kMaxImagePixels = int64_t{1} << 28;

struct DecodeOptions {
  /// 3 for red, green and blue, or 1 for grey. Transparency is dropped, and 16 bits are scaled to 8.
  int channels = 3;
  /// Lets a JPEG be decoded at a half, a quarter or an eighth of its size, which is several times faster,
  /// as long as both sides keep at least this many pixels. 0 keeps the size.
  int64_t leastSide = 0;
};

/// JPEG or PNG, recognised by content, and turned upright as its EXIF data says.
Tensor readImage(const std::filesystem::path& path, const DecodeOptions& options = {});
Tensor decodeImage(std::span<const std::byte> bytes, const DecodeOptions& options = {});
/// A file at `path` is replaced only once the new one is whole.
void writePng(const Tensor& image, const std::filesystem::path& path);
/// Whether the extension is that of JPEG or PNG, in any letter case.
bool isImageFile(const std::filesystem::path& path);

/// Shrinking averages over the source pixels, as torchvision does with `antialias`.
enum class ImageFilter : uint8_t { Nearest, Bilinear, Bicubic };

class PendingImage;

/// Steps applied to an image in turn. Built-in ones that resize, crop, pad, mirror and normalise share one
/// pass over the pixels. Threads may share a transform.
class Transform {
 public:
  struct Step {
    /// A random step takes its numbers from `key` alone.
    std::function<Tensor(const Tensor& image, uint64_t key)> apply;
    bool isRandom = false;
    /// For built-in steps: adds the step to the pass, or returns false if `apply` must do it.
    std::function<bool(PendingImage& image, uint64_t key)> join = {};
    bool givesFloats = false;
  };

  Transform() = default;
  explicit Transform(Step step) : steps_{std::move(step)} {}

  /// Random steps follow `key`, or else the process's random state.
  Tensor operator()(Tensor image, std::optional<uint64_t> key = {}) const;
  /// This transform, then `next`.
  Transform operator|(const Transform& next) const;
  bool isRandom() const;
  const std::vector<Step>& steps() const { return steps_; }

 private:
  std::vector<Step> steps_;
};

namespace transforms {

struct Interval {
  double least = 0;
  double most = 0;
};

Transform resize(int64_t height, int64_t width, ImageFilter filter = ImageFilter::Bilinear);
/// Keeps the ratio of the sides. The longer one becomes no longer than `longest`, where that is given.
Transform resizeShorterSide(int64_t size, ImageFilter filter = ImageFilter::Bilinear,
                            std::optional<int64_t> longest = {});
/// What lies outside the image is `fill`, so this also pads.
Transform crop(int64_t top, int64_t left, int64_t height, int64_t width, uint8_t fill = 0);
Transform centerCrop(int64_t height, int64_t width);
Transform pad(int64_t left, int64_t top, int64_t right, int64_t bottom, uint8_t fill = 0);
/// From the image with `padding` black pixels on each side.
Transform randomCrop(int64_t height, int64_t width, int64_t padding = 0);

struct ResizedCropOptions {
  /// The share of the image that is kept.
  Interval area = {0.08, 1};
  /// Its width over its height.
  Interval ratio = {3.0 / 4, 4.0 / 3};
  ImageFilter filter = ImageFilter::Bilinear;
};
Transform randomResizedCrop(int64_t height, int64_t width, const ResizedCropOptions& options = {});

Transform randomHorizontalFlip(double probability = 0.5);
Transform randomVerticalFlip(double probability = 0.5);

/// The first three are factors. The hue is shifted by a share of the colour wheel, within [-0.5, 0.5].
struct JitterOptions {
  Interval brightness = {1, 1};
  Interval contrast = {1, 1};
  Interval saturation = {1, 1};
  Interval hue = {0, 0};
};
/// Applies them in a random order.
Transform colorJitter(const JitterOptions& options);
/// With 3 `channels`, all of them hold the grey.
Transform grayscale(int channels = 1);

/// Gives float32 [channels, height, width] in the range 0 to 1, or keeps the channels last.
Transform toTensor(bool channelsLast = false);
/// `(x - mean) / deviation`, with one value for all channels or one for each. It takes what `toTensor()`
/// gives, or an image, which it converts in the same pass.
Transform normalize(std::vector<float> mean, std::vector<float> deviation, bool channelsLast = false);

}  // namespace transforms
}  // namespace lz
