// The Transform task: mmdeploy's steps from an image to a model's input, which share one pass over the
// pixels.
#include <array>
#include <cmath>

#include "core/shape_math.hpp"
#include "pipeline/tasks/placement.hpp"
#include "pipeline/tasks/tasks.hpp"
#include "train/data/images/pending_image.hpp"

namespace lz::pipelines {
namespace {

/// As in mmdeploy, the steps see the channels as blue, green and red.
struct Preparation {
  PendingImage image;
  Placement placement;
  bool wantsFloats = false;

  void resize(int64_t height, int64_t width, Sampling sampling) {
    rescale(static_cast<double>(height) / static_cast<double>(image.height()),
            static_cast<double>(width) / static_cast<double>(image.width()));
    image.resize(height, width, sampling);
    noteSize();
  }
  void rescale(double down, double across) {
    placement.y.scale *= down;
    placement.y.origin *= down;
    placement.x.scale *= across;
    placement.x.origin *= across;
  }
  void crop(Region region, float fill = 0) {
    image.crop(region, fill);
    placement.y.origin -= static_cast<double>(region.top);
    placement.x.origin -= static_cast<double>(region.left);
    noteSize();
  }
  void noteSize() {
    placement.y.resized = image.height();
    placement.x.resized = image.width();
  }
};

using PreparingStep = std::function<void(Preparation&)>;

Sampling samplingIn(const Settings& step) {
  if (step.flag("antialias", false)) {
    constexpr Sampling kAntialiased[] = {Sampling::Bilinear, Sampling::Nearest, Sampling::Bicubic};
    return kAntialiased[step.choice("interpolation", {"bilinear", "nearest", "bicubic"})];
  }
  constexpr Sampling kOfOpenCv[] = {Sampling::OpenCvLinear, Sampling::OpenCvNearest, Sampling::OpenCvCubic,
                                    Sampling::OpenCvArea, Sampling::OpenCvLanczos};
  return kOfOpenCv[step.choice("interpolation", {"bilinear", "nearest", "bicubic", "area", "lanczos"})];
}

/// A number, or under "img" a number or one for each channel.
float padValueIn(const Settings& step) {
  if (!step.has("pad_val")) return 0;
  const bool isNested = step["pad_val"].kind() == Value::Kind::Fields;
  const std::vector<float> values = isNested ? step.within("pad_val").reals("img") : step.reals("pad_val");
  if (std::ranges::count(values, values[0]) != std::ssize(values))
    fail("\"pad_val\" must be the same for all channels");
  return values[0];
}

/// mmdeploy multiplies in float32, which decides the sides that come to half a pixel.
int64_t scaledSide(int64_t side, float factor) {
  return std::max<int64_t>(std::llround(static_cast<float>(side) * factor), 1);
}

PreparingStep loadStep(const Settings& step) {
  return [givesFloats = step.flag("to_float32", false)](Preparation& work) {
    if (!givesFloats) return;
    work.image.keepFractions();
    work.wantsFloats = true;
  };
}

PreparingStep resizeStep(const Settings& step) {
  return [size = step.sides("size", true), keepsRatio = step.flag("keep_ratio", false),
          sampling = samplingIn(step)](Preparation& work) {
    const auto [shorter, longer] = std::minmax({work.image.height(), work.image.width()});
    auto [width, height] = size;
    if (height == -1) {
      height = width * longer / shorter;
      if (work.image.height() < work.image.width()) std::swap(height, width);
    }
    if (keepsRatio) {
      const auto factor = static_cast<float>(
          std::min(static_cast<double>(std::max(height, width)) / static_cast<double>(longer),
                   static_cast<double>(std::min(height, width)) / static_cast<double>(shorter)));
      height = scaledSide(work.image.height(), factor);
      width = scaledSide(work.image.width(), factor);
    }
    work.resize(height, width, sampling);
  };
}

PreparingStep letterResizeStep(const Settings& step) {
  return [size = step.sides("scale"), fill = padValueIn(step), sampling = samplingIn(step),
          enlarges = step.flag("allow_scale_up", true), padsLeast = step.flag("use_mini_pad", false),
          stretches = step.flag("stretch_only", false)](Preparation& work) {
    constexpr int64_t kStride = 32;
    const auto [height, width] = size;
    if (stretches && !padsLeast) return work.resize(height, width, sampling);
    float factor = std::min(static_cast<float>(height) / static_cast<float>(work.image.height()),
                            static_cast<float>(width) / static_cast<float>(work.image.width()));
    if (!enlarges) factor = std::min(factor, 1.0F);
    const int64_t rows = scaledSide(work.image.height(), factor);
    const int64_t columns = scaledSide(work.image.width(), factor);
    work.image.resize(rows, columns, sampling);
    work.rescale(factor, factor);
    const int64_t spareRows = padsLeast ? (height - rows) % kStride : height - rows;
    const int64_t spareColumns = padsLeast ? (width - columns) % kStride : width - columns;
    work.crop({-(spareRows / 2), -(spareColumns / 2), rows + spareRows, columns + spareColumns}, fill);
  };
}

PreparingStep centerCropStep(const Settings& step) {
  return [size = step.sides("crop_size")](Preparation& work) {
    const int64_t height = std::min(size.first, work.image.height());
    const int64_t width = std::min(size.second, work.image.width());
    work.crop({(work.image.height() - height + 1) / 2, (work.image.width() - width + 1) / 2, height, width});
  };
}

PreparingStep padStep(const Settings& step) {
  step.choice("padding_mode", {"constant"});
  return [size = step.has("size") ? std::optional(step.sides("size")) : std::nullopt,
          divisor = step.integer("size_divisor", 1, 1), isSquare = step.flag("pad_to_square", false),
          turns = step.flag("orientation_agnostic", false), orBits = step.integer("logical_or_val", 0, 0),
          added = step.integer("add_pix_val", 0, 0), fill = padValueIn(step)](Preparation& work) {
    const int64_t rows = work.image.height();
    const int64_t columns = work.image.width();
    int64_t height = roundUp(rows, divisor);
    int64_t width = roundUp(columns, divisor);
    if (isSquare) {
      height = width = std::max(rows, columns);
    } else if (size) {
      std::tie(width, height) = *size;
      if (turns && (columns < rows) != (width < height)) std::swap(height, width);
    } else if (divisor == 1 && orBits > 0) {
      height = (rows | orBits) + added;
      width = (columns | orBits) + added;
      return work.crop({rows / 2 - height / 2, columns / 2 - width / 2, height, width}, fill);
    }
    if (height < rows || width < columns)
      fail<ShapeError>("Pad: an image of ", columns, " x ", rows, " pixels is larger than ", width, " x ",
                       height);
    work.image.crop({0, 0, height, width}, fill);
  };
}

PreparingStep normalizeStep(const Settings& step) {
  const std::vector<float> mean = step.reals("mean");
  const std::vector<float> deviation = step.reals("std");
  const bool givesFloats = step.flag("to_float", true);
  if (std::ranges::count(deviation, 0.0F) > 0) fail("\"std\" must not be 0");
  if (!givesFloats && (std::ranges::count(mean, 0.0F) != std::ssize(mean) ||
                       std::ranges::count(deviation, 1.0F) != std::ssize(deviation)))
    fail("without \"to_float\", \"mean\" must be 0 and \"std\" 1");
  return [=, reverses = step.flag("to_rgb", true)](Preparation& work) {
    if (reverses) work.image.reverseChannels();
    if (givesFloats) work.image.standardize(mean, deviation);
  };
}

PreparingStep toTensorStep(const Settings& /*step*/) {
  return [](Preparation& work) { work.image.setChannelsLast(false); };
}

PreparingStep formatBundleStep(const Settings& step) {
  return [givesFloats = step.flag("img_to_float", true)](Preparation& work) {
    work.image.setChannelsLast(false);
    work.wantsFloats = work.wantsFloats || givesFloats;
  };
}

/// The result always has the image and all its metadata, so there is nothing to choose.
PreparingStep collectStep(const Settings& step) {
  for (const std::string& key : step.has("keys") ? step.texts("keys") : Names()) {
    if (key != "img") fail("there is no key \"", key, "\" to collect, only \"img\"");
  }
  return [](Preparation& /*work*/) {};
}

PreparingStep stepFor(const Settings& step) {
  static const std::map<std::string, PreparingStep (*)(const Settings&)> kSteps = {
      {"CenterCrop", centerCropStep},
      {"Collect", collectStep},
      {"DefaultFormatBundle", formatBundleStep},
      {"ImageToTensor", toTensorStep},
      {"LetterResize", letterResizeStep},
      {"LoadImageFromFile", loadStep},
      {"Normalize", normalizeStep},
      {"Pad", padStep},
      {"Resize", resizeStep}};
  const std::string type = step.text("type");
  const auto found = kSteps.find(type);
  if (found == kSteps.end())
    fail("there is no transform \"", type, "\"; the known ones are ", quotedList(keysOf(kSteps)));
  return withContext([&] { return found->second(step); }, type, ": ");
}

Preparation startPreparing(Tensor image, int channels, ChannelOrder order) {
  if (channels == 1 && order == ChannelOrder::Bgr) image = withReversedChannels(image);
  Preparation work{PendingImage(withChannels(image, channels))};
  if (order == ChannelOrder::Rgb) work.image.reverseChannels();
  work.placement.y.size = work.image.height();
  work.placement.x.size = work.image.width();
  work.noteSize();
  return work;
}

Value finishPreparing(Preparation& work) {
  if (work.wantsFloats && !work.image.givesFloats())
    work.image.standardize(std::array{0.0F}, std::array{1.0F});
  work.placement.y.padded = work.image.height();
  work.placement.x.padded = work.image.width();
  const Tensor image = work.image.finish();
  const Shape& shape = image.shape();
  return Fields{{"img", image.reshaped({1, shape[0], shape[1], shape[2]})},
                {"img_metas", work.placement.metas(work.image.channels())}};
}

}  // namespace

BuiltTask transformTask(const TaskSetup& setup) {
  constexpr size_t kMostSteps = 64;
  setup.requireInputs(1, 1);
  std::vector<PreparingStep> steps;
  int channels = 3;
  const Settings node(setup.config);
  for (const Value& config : node.list("transforms")) {
    if (steps.size() == kMostSteps) fail("it has more than ", kMostSteps, " transforms");
    const Settings step(config);
    steps.push_back(stepFor(step));
    if (step.choice("color_type",
                    {"color", "color_ignore_orientation", "grayscale", "grayscale_ignore_orientation"}) >= 2)
      channels = 1;
  }
  const auto prepare = [steps = std::move(steps), channels,
                        order = setup.options.channelOrder](const List& inputs) {
    Preparation work = startPreparing(imageIn(inputs[0]), channels, order);
    for (const PreparingStep& step : steps) step(work);
    return finishPreparing(work);
  };
  return {mapSamples(setup, prepare), true};
}

}  // namespace lz::pipelines
