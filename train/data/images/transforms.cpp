// Transforms: their settings, their random choices, and how they are chained.
#include <array>
#include <cmath>

#include "core/message.hpp"
#include "lazulite/random_state.hpp"
#include "train/data/images/pending_image.hpp"
#include "train/data/seeded_random.hpp"

namespace lz {

Tensor Transform::operator()(Tensor image, std::optional<uint64_t> key) const {
  SeededRandom keys(key ? *key : isRandom() ? drawRandomKeys() : 0);
  std::optional<PendingImage> pending;
  for (const Step& step : steps_) {
    const uint64_t own = step.isRandom ? keys() : 0;
    if (step.join && !pending && image.dtype() == DType::UInt8) pending.emplace(image);
    if (step.join && pending && step.join(*pending, own)) continue;
    image = step.apply(pending ? pending->finish() : image, own);
    pending.reset();
  }
  return pending ? pending->finish() : image;
}

Transform Transform::operator|(const Transform& next) const {
  Transform both = *this;
  both.steps_.insert(both.steps_.end(), next.steps_.begin(), next.steps_.end());
  return both;
}

bool Transform::isRandom() const { return std::ranges::any_of(steps_, &Step::isRandom); }

namespace transforms {
namespace {

template <typename Apply>
Transform randomStep(const Apply& apply, bool isRandom = true) {
  return Transform(
      {[apply](const Tensor& image, uint64_t key) { return apply(image, SeededRandom(key)); }, isRandom});
}

/// A step that moves pixels, as a part of their pass.
Transform movingStep(const std::function<void(PendingImage&, SeededRandom)>& move, bool isRandom = false) {
  return Transform({[move](const Tensor& image, uint64_t key) {
                      PendingImage pending(image);
                      move(pending, SeededRandom(key));
                      return pending.finish();
                    },
                    isRandom,
                    [move](PendingImage& image, uint64_t key) {
                      if (image.givesFloats()) return false;
                      move(image, SeededRandom(key));
                      return true;
                    }});
}

void requireWithin(std::string_view what, Interval interval, double least, double most) {
  if (interval.least >= least && interval.least <= interval.most && interval.most <= most) return;
  fail(what, " must lie within [", least, ", ", most, "], in order, but is from ", interval.least, " to ",
       interval.most);
}

void requirePixels(std::string_view what, std::initializer_list<int64_t> counts, int64_t least) {
  for (const int64_t count : counts) {
    if (count < least || count > kMaxImagePixels) {
      fail<ShapeError>(what, " must be from ", least, " to ", kMaxImagePixels, " pixels, not ", count);
    }
  }
}

/// torchvision rounds half a pixel of margin to even, and pads less before than after.
int64_t centredStart(int64_t size, int64_t kept) {
  return size < kept ? -((kept - size) / 2) : std::llrint(static_cast<double>(size - kept) / 2);
}

Region drawRegion(const Region& image, const ResizedCropOptions& options, SeededRandom random) {
  constexpr int kAttempts = 10;
  const auto height = static_cast<double>(image.height);
  const auto width = static_cast<double>(image.width);
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    const double area = height * width * random.uniform(options.area.least, options.area.most);
    const double ratio =
        std::exp(random.uniform(std::log(options.ratio.least), std::log(options.ratio.most)));
    const int64_t rows = std::llrint(std::sqrt(area / ratio));
    const int64_t columns = std::llrint(std::sqrt(area * ratio));
    if (rows < 1 || rows > image.height || columns < 1 || columns > image.width) continue;
    return {random.below(image.height - rows + 1), random.below(image.width - columns + 1), rows, columns};
  }
  // The largest centred region of an allowed ratio.
  const int64_t rows = std::clamp<int64_t>(std::llrint(width / options.ratio.least), 1, image.height);
  const int64_t columns = std::clamp<int64_t>(std::llrint(height * options.ratio.most), 1, image.width);
  return {(image.height - rows) / 2, (image.width - columns) / 2, rows, columns};
}

bool isLeftToChance(double probability) {
  if (!(probability >= 0 && probability <= 1))
    fail("a flip's probability must be from 0 to 1, not ", probability);
  return probability > 0 && probability < 1;
}

}  // namespace

Transform resize(int64_t height, int64_t width, ImageFilter filter) {
  requirePixels("resize: a side", {height, width}, 1);
  return movingStep(
      [=](PendingImage& image, SeededRandom) { image.resize(height, width, samplingOf(filter)); });
}

Transform resizeShorterSide(int64_t size, ImageFilter filter, std::optional<int64_t> longest) {
  requirePixels("resize: a side", {size}, 1);
  if (longest) requirePixels("resize: the longest side", {*longest}, size);
  return movingStep([=](PendingImage& image, SeededRandom) {
    int64_t shorter = size;
    int64_t longer = size * std::max(image.height(), image.width()) / std::min(image.height(), image.width());
    if (longest && longer > *longest) {
      shorter = std::max<int64_t>(*longest * shorter / longer, 1);
      longer = *longest;
    }
    const bool isUpright = image.width() <= image.height();
    image.resize(isUpright ? longer : shorter, isUpright ? shorter : longer, samplingOf(filter));
  });
}

Transform crop(int64_t top, int64_t left, int64_t height, int64_t width, uint8_t fill) {
  requirePixels("crop: an offset", {top, left}, -kMaxImagePixels);
  requirePixels("crop: a side", {height, width}, 1);
  return movingStep([=](PendingImage& image, SeededRandom) { image.crop({top, left, height, width}, fill); });
}

Transform centerCrop(int64_t height, int64_t width) {
  requirePixels("centerCrop: a side", {height, width}, 1);
  return movingStep([=](PendingImage& image, SeededRandom) {
    image.crop({centredStart(image.height(), height), centredStart(image.width(), width), height, width});
  });
}

Transform pad(int64_t left, int64_t top, int64_t right, int64_t bottom, uint8_t fill) {
  requirePixels("pad: an amount", {left, top, right, bottom}, 0);
  return movingStep([=](PendingImage& image, SeededRandom) {
    image.crop({-top, -left, top + image.height() + bottom, left + image.width() + right}, fill);
  });
}

Transform randomCrop(int64_t height, int64_t width, int64_t padding) {
  requirePixels("randomCrop: a side", {height, width}, 1);
  requirePixels("randomCrop: the padding", {padding}, 0);
  return movingStep(
      [=](PendingImage& image, SeededRandom random) {
        const int64_t spareRows = image.height() + 2 * padding - height;
        const int64_t spareColumns = image.width() + 2 * padding - width;
        if (spareRows < 0 || spareColumns < 0) {
          fail<ShapeError>("randomCrop: an image of ", image.width(), " x ", image.height(),
                           " pixels is too small for a crop of ", width, " x ", height,
                           "; resize or pad it first");
        }
        image.crop(
            {random.below(spareRows + 1) - padding, random.below(spareColumns + 1) - padding, height, width});
      },
      true);
}

Transform randomResizedCrop(int64_t height, int64_t width, const ResizedCropOptions& options) {
  requirePixels("randomResizedCrop: a side", {height, width}, 1);
  requireWithin("randomResizedCrop: the area", options.area, 0, 1e3);
  requireWithin("randomResizedCrop: the ratio", options.ratio, 1e-3, 1e3);
  return movingStep(
      [=](PendingImage& image, SeededRandom random) {
        image.crop(drawRegion({0, 0, image.height(), image.width()}, options, random));
        image.resize(height, width, samplingOf(options.filter));
      },
      true);
}

Transform randomHorizontalFlip(double probability) {
  return movingStep(
      [=](PendingImage& image, SeededRandom random) {
        if (random.uniform() < probability) image.mirrorColumns();
      },
      isLeftToChance(probability));
}

Transform randomVerticalFlip(double probability) {
  return randomStep(
      [=](const Tensor& image, SeededRandom random) {
        return reorient(image, {.mirrorsRows = random.uniform() < probability});
      },
      isLeftToChance(probability));
}

Transform colorJitter(const JitterOptions& options) {
  struct Change {
    Tensor (*apply)(const Tensor&, double);
    Interval amounts;
    double neutral;
  };
  for (const Interval factors : {options.brightness, options.contrast, options.saturation}) {
    requireWithin("colorJitter: a factor", factors, 0, 255);
  }
  requireWithin("colorJitter: the hue", options.hue, -0.5, 0.5);
  const std::array<Change, 4> changes{{{scaleBrightness, options.brightness, 1},
                                       {scaleContrast, options.contrast, 1},
                                       {scaleSaturation, options.saturation, 1},
                                       {shiftHue, options.hue, 0}}};
  return randomStep([changes](Tensor image, SeededRandom random) {
    std::array<int64_t, 4> order{0, 1, 2, 3};
    shuffleWith(random, order);
    for (const int64_t next : order) {
      const auto& [apply, amounts, neutral] = changes[next];
      const double amount = random.uniform(amounts.least, amounts.most);
      if (amount != neutral) image = apply(image, amount);
    }
    return image;
  });
}

Transform grayscale(int channels) {
  return Transform(
      {[=](const Tensor& image, uint64_t) { return withChannels(withChannels(image, 1), channels); }});
}

Transform toTensor(bool channelsLast) { return normalize({0}, {1}, channelsLast); }

Transform normalize(std::vector<float> mean, std::vector<float> deviation, bool channelsLast) {
  const auto isFinite = [](float value) { return std::isfinite(value); };
  const auto isPositive = [](float value) { return value > 0 && std::isfinite(value); };
  if (mean.empty() || deviation.empty() || !std::ranges::all_of(mean, isFinite) ||
      !std::ranges::all_of(deviation, isPositive)) {
    fail("normalize: it needs finite means, and deviations above 0");
  }
  const auto join = [=](PendingImage& image, uint64_t) {
    if (image.givesFloats() && image.keepsChannelsLast() != channelsLast) return false;
    if (!image.givesFloats()) image.standardize(std::array{0.0F}, std::array{255.0F});
    image.standardize(mean, deviation);
    image.setChannelsLast(channelsLast);
    return true;
  };
  const auto apply = [join, mean = std::move(mean), deviation = std::move(deviation), channelsLast](
                         const Tensor& image, uint64_t key) {
    if (image.dtype() == DType::Float32 && image.type().rank() == 3)
      return standardize(image, mean, deviation, channelsLast);
    PendingImage pending(image);
    join(pending, key);
    return pending.finish();
  };
  return Transform({.apply = apply, .join = join, .givesFloats = true});
}

}  // namespace transforms
}  // namespace lz
