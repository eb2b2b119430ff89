// Converters of the ops that read an image between its pixels.
#include <algorithm>
#include <limits>

#include "core/window.hpp"
#include "express/ops/resize.hpp"
#include "formats/onnx/reader/converter_table.hpp"
#include "lazulite/ops/linalg.hpp"

namespace lz::onnx_reader {
namespace {

/// Exporters give an empty tensor for an input that they leave out.
VARP unlessEmpty(const VARP& x) { return x && declaredType(x).count() != 0 ? x : VARP(); }

/// What a Resize or an Upsample asks for, along each of its axes.
struct Target {
  explicit Target(const Node& n)
      : x(n.input(0)), axes(normalizeAxes(n.ints("axes", allAxes(x.rank())), x.rank())) {
    const std::vector<double> fixed = n.reals("scales");
    scales = fixed.empty() ? unlessEmpty(n.optionalSetting(n.opset() < 11 ? 1 : 2))
                           : constant(fixed, {std::ssize(fixed)});
    sizes = unlessEmpty(n.optional(3));
    if (!scales && !sizes) fail<FileError>("it needs either scales or sizes");
    if (sizes) scales = {};
    VARP& given = sizes ? sizes : scales;
    if (declaredType(given).shape != Shape{std::ssize(axes)}) given = reshape(given, {std::ssize(axes)});
    const size_t policy = n.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
    if (policy == 0 || !sizes) return;
    const VARP own = cast(take(shapeOf(x), integers(axes)), DType::Float64);
    const VARP scale = (policy == 1 ? amin : amax)(cast(sizes, DType::Float64) / own, {}, true);
    scales = expand(scale, {std::ssize(axes)});
    sizes = cast(floor(own * scale + 0.5), DType::Int64);
  }

  VARP x;
  Ints axes;
  /// One of these may be empty.
  VARP scales;
  VARP sizes;
};

Rounding roundingOf(const Node& n) {
  constexpr Rounding kRoundings[] = {Rounding::HalfDown, Rounding::HalfUp, Rounding::Floor, Rounding::Ceil};
  return kRoundings[n.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"})];
}

VARP nearestTo(const VARP& position, Rounding rounding) {
  switch (rounding) {
    case Rounding::HalfUp:
      return floor(position + 0.5);
    case Rounding::HalfDown:
      return ceil(position - 0.5);
    case Rounding::Floor:
      return floor(position);
    case Rounding::Ceil:
      break;
  }
  return ceil(position);
}

VARP cropAndResize(const Node& n, const Target& target, const ResizeOptions& options) {
  if (options.mode == Interpolation::Cubic || options.antialias) {
    fail<FileError>("tf_crop_and_resize is not supported with cubic or antialiased filters");
  }
  const VARP region = cast(n.setting(1), DType::Float64);
  const int64_t count = std::ssize(target.axes);
  VARP y = isFloating(target.x.dtype()) ? target.x : cast(target.x, DType::Float64);
  VARP isOutside = scalar(false);
  for (int64_t i = 0; i < count; ++i) {
    const int64_t axis = target.axes[i];
    const VARP last = cast(sizeOf(y, axis) - 1, DType::Float64);
    const VARP size =
        target.sizes ? take(target.sizes, scalar(i)) : floor((last + 1) * take(target.scales, scalar(i)));
    const VARP start = take(region, scalar(i));
    const VARP share = where(size > 1, cast(countTo(size), DType::Float64) / (size - 1), 0.5);
    const VARP position = (start + share * (take(region, scalar(count + i)) - start)) * last;
    const auto aligned = [&](const VARP& vector) { return withTrailingAxes(vector, y.rank() - 1 - axis); };
    const auto at = [&](const VARP& pixel) {
      return take(y, cast(clip(pixel, 0, last), DType::Int64), axis);
    };
    isOutside = logicalOr(isOutside, aligned(logicalOr(position<0, position> last)));
    const VARP fraction = aligned(cast(position - floor(position), y.dtype()));
    y = options.mode == Interpolation::Nearest
            ? at(nearestTo(position, options.rounding))
            : at(floor(position)) * (1 - fraction) + at(ceil(position)) * fraction;
  }
  return cast(where(isOutside, n.real("extrapolation_value", 0), y), target.x.dtype());
}

VARP resized(const Node& n) {
  enum Mapping : uint8_t { CropAndResize = 5, HalfPixelForNearest = 6 };
  const Target target(n);
  const size_t mode = n.choice("mode", {"nearest", "linear", "cubic", "bilinear"});
  const size_t mapping =
      n.choice("coordinate_transformation_mode",
               {"half_pixel", "pytorch_half_pixel", "half_pixel_symmetric", "align_corners", "asymmetric",
                "tf_crop_and_resize", "tf_half_pixel_for_nn"});
  ResizeOptions options{
      .mode = mode == 3 ? Interpolation::Linear : static_cast<Interpolation>(mode),
      .coordinates = mapping < CropAndResize ? static_cast<Coordinates>(mapping) : Coordinates::HalfPixel,
      .rounding = roundingOf(n),
      .antialias = n.flag("antialias"),
      .excludeOutside = n.flag("exclude_outside"),
      .cubicCoefficient = n.real("cubic_coeff_a", -0.75)};
  if (mapping == CropAndResize) return cropAndResize(n, target, options);
  if (mapping == HalfPixelForNearest) {
    if (options.mode != Interpolation::Nearest || options.rounding != Rounding::Floor) {
      fail<FileError>("tf_half_pixel_for_nn is supported only for the nearest element, rounding down");
    }
    options.rounding = Rounding::HalfUp;
  }
  if (n.opset() < 11)
    options = {.mode = options.mode, .coordinates = Coordinates::Asymmetric, .rounding = Rounding::Floor};
  // The standard aligns the corners over the size before it is rounded, but PyTorch means the rounded one.
  const bool fractionalCorners =
      options.coordinates == Coordinates::AlignCorners && n.producer() != "pytorch";

  std::vector<AxisChange> changes;
  for (size_t i = 0; i < target.axes.size(); ++i) {
    AxisChange change{.axis = target.axes[i]};
    const auto supply = [&](std::string_view name, const VARP& operand) {
      change.operands.push_back(operand);
      change.attributes.emplace_back(name, FromOperand{static_cast<int>(change.operands.size())});
    };
    if (target.sizes) {
      const KnownInteger size = knownElements(target.sizes)[i];
      const int64_t own = extentOf(target.x, change.axis);
      if (!target.scales && (size.isSizeOf(target.x, change.axis) || (own != kFree && size.value == own)))
        continue;
      change.shrinks = size.value && *size.value < own;
      if (size.value) change.attributes.emplace_back("size", *size.value);
      if (!size.value) supply("size", take(target.sizes, scalar(i)));
    }
    if (target.scales) {
      const VARP operand = take(target.scales, scalar(i));
      const std::optional<double> scale = knownNumber(operand);
      if (scale == 1) continue;
      change.shrinks = scale && *scale < 1;
      if (scale) {
        const AttributeValue known = *scale;
        change.attributes.emplace_back("scale", known);
      } else {
        supply("scale", operand);
      }
      change.attributes.emplace_back("float32_size", true);
      if (fractionalCorners) change.attributes.emplace_back("fractional_corners", true);
      if (n.opset() < 11 && change.shrinks) change.attributes.emplace_back("rounding", Rounding::Ceil);
    }
    changes.push_back(std::move(change));
  }
  std::sort(changes.begin(), changes.end(),
            [](const AxisChange& a, const AxisChange& b) { return a.axis < b.axis; });
  return resizeAxes(target.x, changes, options);
}

VARP gridSampled(const Node& n) {
  constexpr Interpolation kModes[] = {Interpolation::Linear, Interpolation::Linear, Interpolation::Nearest,
                                      Interpolation::Cubic, Interpolation::Cubic};
  return gridSample(n.input(0), n.input(1),
                    {kModes[n.choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"})],
                     static_cast<GridPadding>(n.choice("padding_mode", {"zeros", "border", "reflection"})),
                     n.flag("align_corners")});
}

/// Where the regions are sampled along one axis. Everything is [regions, bins, samples].
struct RegionAxis {
  RegionAxis(const Node& n, const VARP& start, const VARP& end, int64_t bins, const VARP& size,
             bool isAligned) {
    const VARP length = isAligned ? end - start : maximum(end - start, 1);
    const VARP bin = withTrailingAxes(length / bins, 2);
    const int64_t ratio = n.integer("sampling_ratio", 0);
    const VARP count = ratio > 0 ? scalar(ratio, bin.dtype()) : ceil(bin);
    const VARP samples =
        countTo(ratio > 0 ? scalar(ratio) : amax(concat({flatten(count), ones({1}, bin.dtype())})));
    const VARP position = withTrailingAxes(start, 2) + unsqueeze(arange(bins), {1}) * bin +
                          (cast(samples, bin.dtype()) + 0.5) * bin / maximum(count, 1);
    isTaken = samples < count;
    const VARP counts = logicalAnd(isTaken, logicalAnd(position >= -1, position <= size));
    const VARP inside = minimum(maximum(position, 0), size - 1);
    const VARP low = cast(inside, DType::Int64);
    pixels = {low, minimum(low + 1, size - 1)};
    weights = {where(counts, 1 - (inside - low), 0), where(counts, inside - low, 0)};
    divisor = maximum(count, 1);
  }

  /// The neighbours on either side.
  VARPS pixels;
  VARPS weights;
  VARP isTaken;
  VARP divisor;
};

VARP alignedRegions(const Node& n) {
  const VARP& x = n.inputOfRank(0, 4);
  const bool isAligned =
      n.opset() >= 16 && n.choice("coordinate_transformation_mode", {"half_pixel", "output_half_pixel"}) == 0;
  const VARPS corners =
      unbind(reshape(n.inputOfRank(1, 2), {-1, 4}) * n.real("spatial_scale", 1) - (isAligned ? 0.5 : 0), 1);
  const RegionAxis rows(n, corners[1], corners[3], n.integer("output_height", 1), sizeOf(x, 2), isAligned);
  const RegionAxis columns(n, corners[0], corners[2], n.integer("output_width", 1), sizeOf(x, 3), isAligned);
  // Both spread to [regions, rows, columns, samples down, samples across].
  const auto down = [](const VARP& values) { return unsqueeze(values, {-3, -1}); };
  const auto across = [](const VARP& values) { return unsqueeze(values, {-4, -2}); };
  const VARP table = flatten(permute(x, {0, 2, 3, 1}), 0, 2);
  const VARP firstRow = withTrailingAxes(n.inputOfRank(2, 1), 4) * sizeOf(x, 2);
  const bool takesLargest = n.choice("mode", {"avg", "max"}) == 1;
  VARP result;
  for (int corner = 0; corner < 4; ++corner) {
    const VARP pixels =
        (firstRow + down(rows.pixels[corner / 2])) * sizeOf(x, 3) + across(columns.pixels[corner % 2]);
    const VARP weights = down(rows.weights[corner / 2]) * across(columns.weights[corner % 2]);
    const VARP samples = take(table, pixels) * unsqueeze(weights, {-1});
    const VARP part = takesLargest ? samples : sum(samples, {3, 4});
    result = result ? (takesLargest ? maximum : add)(result, part) : part;
  }
  if (!takesLargest) return moveAxis(result / unsqueeze(rows.divisor * columns.divisor, {-1}), -1, 1);
  const auto spread = [&](const RegionAxis& axis) {
    return expanded(axis.isTaken, {shapeOf(axis.pixels[0])});
  };
  const VARP isTaken = unsqueeze(logicalAnd(down(spread(rows)), across(spread(columns))), {-1});
  const VARP peak = amax(where(isTaken, result, -std::numeric_limits<double>::infinity()), {3, 4});
  return moveAxis(where(any(isTaken, {3, 4}), peak, 0), -1, 1);
}

/// Samples the input at each tap's own place, and multiplies the samples by the weights.
/// ONNX and mmdeploy name and order these differently.
struct Deformation {
  VARP weight;
  VARP offsets;
  /// These two may be empty.
  VARP bias;
  VARP mask;
  Ints strides;
  Ints pads;
  Ints dilations;
  int64_t groups = 1;
  int64_t offsetGroups = 1;
};

VARP convolveDeformed(const VARP& image, const Deformation& deformation) {
  const auto& [weight, offsets, bias, mask, strides, pads, dilations, groups, offsetGroups] = deformation;
  // Scaled to [-1, 1] in float32, a whole position would fall between two pixels.
  const VARP x = cast(image, DType::Float64);
  Ints kernel;
  for (int axis = 2; axis < x.rank(); ++axis)
    kernel.push_back(fixedExtentOf(weight, axis, "the kernel's size"));
  const int64_t count = std::ssize(kernel);
  const std::vector<WindowAxis> axes =
      windowAxes(Attributes(windowAttributes(count, strides, pads, dilations)), kernel);
  const VARP batch = sizeOf(x, 0);
  const VARP images = batch * offsetGroups;
  const VARP pixels = sizesOf(offsets, 2, x.rank());
  const VARP shifts = reshaped(cast(offsets, x.dtype()), {images, integers(kernel), count, pixels});
  VARPS coordinates;
  for (int64_t i = count - 1; i >= 0; --i) {
    const VARP position = select(shifts, 1 + count, i) +
                          (withTrailingAxes(arange(kernel[i]) * axes[i].dilation, 2 * count - 1 - i) +
                           positionsAlong(offsets, 2 + i, count - 1 - i) * axes[i].stride - axes[i].before);
    coordinates.push_back((position * 2 + 1) / sizeOf(x, 2 + i) - 1);
  }
  const VARP grid = reshaped(stack(coordinates, -1), {images, integers(Ints(count - 1, 1)), -1, count});
  VARP samples =
      cast(flatten(gridSample(reshaped(x, {images, -1, sizesOf(x, 2, x.rank())}), grid), 2), weight.dtype());
  if (mask) samples = samples * reshaped(mask, {images, 1, -1});
  const VARP depth = prod(sizesOf(weight, 1, x.rank()));
  const VARP y =
      reshaped(matmul(reshaped(weight, {groups, -1, depth}), reshaped(samples, {batch, groups, depth, -1})),
               {batch, sizeOf(weight, 0), pixels});
  return bias ? y + withTrailingAxes(bias, count) : y;
}

VARP deformedConv(const Node& n) {
  const int rank = n.input(0).rank();
  return convolveDeformed(n.input(0),
                          {n.inputOfRank(1, rank), n.inputOfRank(2, rank), n.optional(3), n.optional(4),
                           n.ints("strides", Ints{1}), n.ints("pads", Ints{0}), n.ints("dilations", Ints{1}),
                           n.integer("group", 1), n.integer("offset_group", 1)});
}

VARP deformedConvOfMmdeploy(const Node& n) {
  return convolveDeformed(
      n.inputOfRank(0, 4),
      {n.inputOfRank(3, 4), n.inputOfRank(1, 4), n.optional(4), n.input(2), n.ints("stride"),
       n.ints("padding"), n.ints("dilation"), n.integer("groups"), n.integer("deform_groups")});
}

/// Its modes have PyTorch's numbers.
VARP gridSampledOfMmdeploy(const Node& n) {
  constexpr Interpolation kModes[] = {Interpolation::Linear, Interpolation::Nearest, Interpolation::Cubic};
  const auto mode = [&](const char* name) {
    const int64_t number = n.integer(name);
    if (number < 0 || number > 2) fail("its ", name, " is ", number, ", not 0, 1 or 2");
    return number;
  };
  return gridSample(n.input(0), n.input(1),
                    {kModes[mode("interpolation_mode")], static_cast<GridPadding>(mode("padding_mode")),
                     n.flag("align_corners")});
}

}  // namespace

ConverterRows resamplingConverters() {
  return {
      {"DeformConv", deformedConv, "1 to 3 spatial axes"},
      {"GridSample", gridSampled, "1 to 3 spatial axes"},
      {"Resize", resized, "`tf_crop_and_resize` is nearest or linear, without `antialias`"},
      {"RoiAlign", alignedRegions},
      {"Upsample", resized},
      {"mmdeploy::MMCVModulatedDeformConv2d", deformedConvOfMmdeploy},
      {"mmdeploy::grid_sampler", gridSampledOfMmdeploy},
  };
}

}  // namespace lz::onnx_reader
