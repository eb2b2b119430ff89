// Converters of convolutions, pooling and resampling.
#include <array>
#include <limits>

#include "core/shape_math.hpp"
#include "formats/import/image_ops.hpp"
#include "formats/import/known_values.hpp"
#include "formats/ncnn/layer.hpp"
#include "formats/ncnn/size_expression.hpp"
#include "lazulite/ops/conv.hpp"
#include "lazulite/ops/pool.hpp"
#include "lazulite/ops/reduction.hpp"
#include "lazulite/ops/resample.hpp"

namespace lz::ncnn_reader {
namespace {

/// As padding, these ask to keep the size, with an odd amount's extra at the end or at the start.
constexpr int64_t kSameUpper = -233;
constexpr int64_t kSameLower = -234;

int spatialCount(const Layer& l) {
  return l.stored().type.ends_with("1D") ? 1 : l.stored().type.ends_with("3D") ? 3 : 2;
}

/// Outermost first. The height's and the depth's ids are 10 and 20 past the width's, whose value they share.
Ints perSpatialAxis(Layer& l, int widthId, int64_t fallback) {
  const int64_t width = l.integer(widthId, fallback);
  Ints values;
  for (int i = spatialCount(l) - 1; i >= 0; --i) values.push_back(l.integer(widthId + 10 * i, width));
  return values;
}

/// All the starts, then all the ends. The ids are for the width, the height and the depth.
Ints paddingOf(Layer& l, std::array<int, 3> startIds, std::array<int, 3> endIds) {
  const int count = spatialCount(l);
  Ints padding(2 * count);
  for (int i = 0; i < count; ++i) {
    const int64_t start = l.integer(startIds[i], l.integer(startIds[0]));
    padding[count - 1 - i] = start;
    padding[2 * count - 1 - i] = l.integer(endIds[i], start);
  }
  return padding;
}

std::vector<WindowAxis> axesOfWindow(const Ints& kernel, const Ints& stride, const Ints& dilation) {
  return windowAxes(Attributes(windowAttributes(kernel.size(), stride, {0}, dilation)), kernel);
}

/// What convolutions and their transposes share. The weights are [out, in / groups, kernel...] in both.
struct Filter {
  explicit Filter(Layer& l)
      : outputs(l.positive(0)),
        groups(l.positive(7, 1)),
        kernel(perSpatialAxis(l, 1, 0)),
        dilation(perSpatialAxis(l, 2, 1)),
        stride(perSpatialAxis(l, 3, 1)),
        padding(paddingOf(l, {4, 14, 24}, {15, 16, 17})),
        shape(kernel) {
    shape.insert(shape.begin(), outputs);
    shape.insert(shape.begin() + 1, sizeWithin(l.positive(6), shape));
    const Tensor contents = l.read(shape, Coding::Tagged);
    const Tensor offsets = l.flag(5) ? l.read({outputs}, Coding::Plain) : Tensor();
    weight = l.weight("weight", contents, readScales(l));
    if (offsets) bias = l.weight("bias", offsets);
  }

  /// Those of the weights. The ones for the input and the output are passed over.
  Tensor readScales(Layer& l) const {
    const int64_t term = l.integer(8);
    if (term == 0) return {};
    const bool isGrouped = l.stored().type.find("DepthWise") != std::string::npos;
    Tensor scales = l.read({!isGrouped ? outputs : term % 100 == 1 ? groups : 1}, Coding::Plain);
    l.read({term > 100 ? 2 : 1}, Coding::Plain);
    return scales;
  }

  int64_t outputs;
  int64_t groups;
  Ints kernel;
  Ints dilation;
  Ints stride;
  Ints padding;
  Shape shape;
  VARP weight;
  VARP bias;
};

VARP convolution(Layer& l) {
  if (l.flag(19)) fail<FileError>("weights that are computed are not supported");
  const int count = spatialCount(l);
  if (count == 2) l.skip({17});
  Filter filter(l);
  // A vector counts as the channels of one pixel, and a matrix as one channel.
  const bool isVector = count == 2 && dimsOf(l.input()) == 1;
  VARP x = isVector ? withTrailingAxes(l.input(), 2) : withDims(l.input(), count + 1);
  const double filler = l.real(18);
  if (filter.padding[0] == kSameUpper || filter.padding[0] == kSameLower) {
    const PaddingToSame same(x, axesOfWindow(filter.kernel, filter.stride, filter.dilation),
                             filter.padding[0] == kSameLower);
    x = same.padded(x, filler);
    filter.padding = same.known();
  }
  if (filler != 0) {
    const auto middle = filter.padding.begin() + count;
    x = pad(x, {filter.padding.begin(), middle}, {middle, filter.padding.end()}, PadMode::Constant, filler);
    filter.padding.assign(1, 0);
  }
  const VARP y = fusedActivation(l, conv(x, filter.weight, filter.bias,
                                         {filter.stride, filter.padding, filter.dilation, filter.groups}));
  return isVector ? flatten(y, 1) : y;
}

VARP deconvolution(Layer& l) {
  if (l.flag(28)) fail<FileError>("weights that are computed are not supported");
  const int count = spatialCount(l);
  Filter filter(l);
  const VARP& x = l.inputOfDims(0, count + 1);
  Shape grouped = filter.shape;
  grouped[0] = sizeWithin(filter.outputs, {filter.groups});
  grouped.insert(grouped.begin(), filter.groups);
  const VARP weight = flatten(transpose(reshape(filter.weight, grouped), 1, 2), 0, 1);

  const int sizeId = count == 3 ? 25 : 20;
  Ints extra;
  Ints sizes;
  for (int i = count - 1; i >= 0; --i) {
    extra.push_back(l.integer(18 + i, l.integer(18)));
    sizes.push_back(l.integer(sizeId + i, l.integer(sizeId)));
  }
  const int64_t mode = filter.padding[0];
  const bool cutsToSize = mode < 0 && sizes[0] > 0;
  VARP y = convTranspose(
      x, weight, filter.bias,
      {filter.stride, mode < 0 ? Ints{0} : filter.padding, extra, filter.dilation, filter.groups});
  for (int i = 0; cutsToSize && i < count; ++i) {
    const VARP start = truncDivide(sizeOf(y, 2 + i) - sizes[i] + (mode == kSameLower ? 1 : 0), 2);
    y = sliced(y, 2 + i, start, start + sizes[i]);
  }
  return fusedActivation(l, y);
}

VARP pooling(Layer& l) {
  enum : uint8_t { Full, Valid, SameUpper, SameLower, Count };
  const int count = spatialCount(l);
  const bool isMax = l.choice(0, 2) == 0;
  const Ints kernel = perSpatialAxis(l, 1, 0);
  const Ints stride = perSpatialAxis(l, 2, 1);
  Ints padding = paddingOf(l, {3, 13, 23}, {14, 15, 16});
  const int64_t mode = l.choice(5, Count);
  const bool countsPadding = l.flag(6) || mode >= SameUpper;
  const bool isAdaptive = l.flag(7);
  Ints size = perSpatialAxis(l, 8, 0);
  VARP x = withDims(l.input(), count + 1);
  if (l.flag(4)) return isMax ? amax(x, spatialAxes(x)) : mean(x, spatialAxes(x));
  if (isAdaptive) {
    std::ranges::replace(size, kUnset, -1);
    return isMax ? adaptiveMaxPool(x, size) : adaptiveAveragePool(x, size);
  }
  if (mode >= SameUpper) {
    const PaddingToSame same(x, axesOfWindow(kernel, stride, {1}), mode == SameLower);
    x = same.padded(x, isMax ? -std::numeric_limits<double>::infinity() : 0);
    padding = same.known();
  }
  if (isMax) return maxPool(x, kernel, {stride, padding, {1}, mode == Full});
  // Where padding counts, so does the part of a last window that reaches past it.
  const int64_t divisor = countsPadding && mode == Full ? elementCount(kernel) : 0;
  return averagePool(x, kernel, {stride, padding, {1}, mode == Full, countsPadding, divisor});
}

/// The height and the width of an Interp's result. Empty if its scales say all.
VARPS targetSizes(Layer& l) {
  const int64_t height = l.integer(3);
  const int64_t width = l.integer(4);
  const bool followsInput = l.flag(5);
  if (const std::string expression = l.text(9); !expression.empty()) {
    const VARPS sizes = evaluateSizes(expression, l.inputs());
    return {sizes.size() > 1 ? sizes[1] : sizeNamed(l.input(), 'h'), sizes[0]};
  }
  if (followsInput) return {sizeNamed(l.input(1), 'h'), sizeNamed(l.input(1), 'w')};
  return width > 0 && (height > 0 || dimsOf(l.input()) == 2) ? VARPS{scalar(height), scalar(width)} : VARPS{};
}

VARP interp(Layer& l) {
  const auto mode = static_cast<Interpolation>(std::max<int64_t>(l.choice(0, 4), 1) - 1);
  const bool isNearest = mode == Interpolation::Nearest;
  const Coordinates between = l.flag(6) ? Coordinates::AlignCorners : Coordinates::HalfPixel;
  const ResizeOptions options{mode, isNearest ? Coordinates::Asymmetric : between, Rounding::Floor};
  const VARP x = dimsOf(l.input()) == 1 ? withTrailingAxes(l.input(), 2) : l.input();
  // Only the rows of a matrix are resized.
  const int first = dimsOf(x) == 2 ? 1 : 0;
  const std::vector<double> scales = {l.real(1, 1), l.real(2, 1)};
  const VARPS sizes = targetSizes(l);
  if (sizes.empty()) return resizeBy(x, {scales.begin() + first, scales.end()}, options);
  const VARP target = joined({sizes.begin() + first, sizes.end()});
  const std::optional<Ints> known = knownIntegers(target);
  return known ? resize(x, *known, options) : resizeTo(x, target, options);
}

VARP gridSampled(Layer& l) {
  constexpr Interpolation kModes[] = {Interpolation::Linear, Interpolation::Nearest, Interpolation::Cubic};
  const Interpolation mode = kModes[std::max<int64_t>(l.choice(0, 4, 1), 1) - 1];
  const auto outside = static_cast<GridPadding>(std::max<int64_t>(l.choice(1, 4, 1), 1) - 1);
  return gridSample(l.input(), l.flag(3) ? moveAxis(l.input(1), 1, -1) : l.input(1),
                    {mode, outside, l.flag(2)});
}

BlockOrder blockOrderOf(Layer& l) {
  return l.choice(1, 2) == 0 ? BlockOrder::ChannelFirst : BlockOrder::PixelFirst;
}

}  // namespace

LayerRows windowLayers() {
  constexpr std::string_view kStored = "with stored weights";
  return {
      {"Convolution", convolution, kStored},
      {"Convolution1D", convolution, kStored},
      {"Convolution3D", convolution},
      {"ConvolutionDepthWise", convolution, kStored},
      {"ConvolutionDepthWise1D", convolution, kStored},
      {"ConvolutionDepthWise3D", convolution},
      {"Deconvolution", deconvolution, kStored},
      {"Deconvolution1D", deconvolution, kStored},
      {"Deconvolution3D", deconvolution},
      {"DeconvolutionDepthWise", deconvolution, kStored},
      {"DeconvolutionDepthWise1D", deconvolution, kStored},
      {"DeconvolutionDepthWise3D", deconvolution},
      {"Pooling", pooling},
      {"Pooling1D", pooling},
      {"Pooling3D", pooling},
      {"GridSample", gridSampled},
      {"Interp", interp},
      {"PixelShuffle", [](Layer& l) { return depthToSpace(l.input(), l.positive(0, 1), blockOrderOf(l)); }},
      {"Reorg", [](Layer& l) { return spaceToDepth(l.input(), l.positive(0, 1), blockOrderOf(l)); }},
  };
}

}  // namespace lz::ncnn_reader
