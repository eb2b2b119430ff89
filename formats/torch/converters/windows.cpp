// Converters of convolution, pooling and resampling.
#include <algorithm>

#include "formats/torch/converter_table.hpp"
#include "lazulite/ops/conv.hpp"
#include "lazulite/ops/linalg.hpp"
#include "lazulite/ops/pool.hpp"
#include "lazulite/ops/resample.hpp"

namespace lz::torch_reader {
namespace {

VARP convolved(const Call& n) {
  const VARP weight = n.tensor(1);
  const Ints stride = n.ints("stride", {1});
  const Ints dilation = n.ints("dilation", {1});
  const int64_t groups = n.integer("groups", 1);
  if (n.flag("transposed") || n.node->op.starts_with("aten::conv_transpose")) {
    return convTranspose(n.self(), weight, n.optional("bias"),
                         {stride, n.ints("padding", {0}), n.ints("output_padding", {0}), dilation, groups});
  }
  const Shape shape = declaredType(weight).shape;
  if (shape.size() < 3) fail<ShapeError>("the weight ", shape, " has no kernel");
  const Ints padding = n["padding"].tag != Tag::Text ? n.ints("padding", {0})
                       : n.text("padding") == "same" ? samePadding({shape.begin() + 2, shape.end()}, dilation)
                                                     : Ints(1, 0);
  return conv(n.self(), weight, n.optional("bias"), {stride, padding, dilation, groups});
}

/// The number in the op's name, as in "max_pool2d".
size_t spatialAxesOf(const Call& n) { return n.node->op.at(n.node->op.find_first_of("123")) - '0'; }

Ints forEachAxis(Ints values, size_t axes) {
  if (values.size() == 1) values.resize(axes, values[0]);
  return values;
}

Ints kernelOf(const Call& n) { return forEachAxis(n.ints(1), spatialAxesOf(n)); }

MaxPoolOptions maxPoolOptions(const Call& n) {
  return {n.ints("stride"), n.ints("padding", {0}), n.ints("dilation", {1}), n.flag("ceil_mode")};
}

Value withIndices(const MaxPoolResult& result) { return VARPS{result.values, result.indices}; }

VARP averaged(const Call& n) {
  return averagePool(n.self(), kernelOf(n),
                     {.stride = n.ints("stride"),
                      .padding = n.ints("padding", {0}),
                      .ceilMode = n.flag("ceil_mode"),
                      .countIncludePad = n.flag("count_include_pad", true),
                      .divisor = n.integer("divisor_override", 0)});
}

VARP unpooled(const Call& n) {
  const VARP x = n.self();
  const int64_t first = x.rank() - static_cast<int64_t>(spatialAxesOf(n));
  const VARP empty = expanded(scalar(0, x.dtype()), {sizesOf(x, 0, first), n.sizes(2)});
  return reshapedLike(scatter(flatten(empty, first), -1, flatten(n.tensor(1), first), flatten(x, first)),
                      empty);
}

ResizeOptions resizeOptionsOf(const Call& n) {
  const auto says = [&](std::string_view part) { return n.node->op.find(part) != std::string::npos; };
  if (says("nearest_exact")) return {};
  if (says("nearest")) return {.coordinates = Coordinates::Asymmetric, .rounding = Rounding::Floor};
  return {.mode = says("cubic") ? Interpolation::Cubic : Interpolation::Linear,
          .coordinates = n.flag("align_corners") ? Coordinates::AlignCorners : Coordinates::HalfPixel,
          .antialias = says("_aa"),
          .excludeOutside = says("_aa"),
          .cubicCoefficient = says("_aa") ? -0.5 : -0.75};
}

VARP resampled(const Call& n) {
  const VARP x = n.self();
  const ResizeOptions options = resizeOptionsOf(n);
  std::vector<double> scales;
  if (n.has("scale_factors")) {
    for (const Value& scale : n["scale_factors"].items()) scales.push_back(scale.known().real());
  }
  for (const char* name : {"scales", "scales_d", "scales_h", "scales_w"}) {
    if (n.has(name)) scales.push_back(n.real(name));
  }
  const bool hasScales = scales.size() == spatialAxesOf(n);
  if (hasScales && options.coordinates != Coordinates::AlignCorners) return resizeBy(x, scales, options);
  // Aligned corners follow the sizes as they are after rounding.
  const VARP sizes =
      n.has("output_size")
          ? n.sizes("output_size")
          : cast(sizesOf(x, 2, kMaxRank) * literal(Tensor::from(scales, {std::ssize(scales)})), DType::Int64);
  const std::optional<Ints> known = knownIntegers(sizes);
  return known ? resize(x, *known, options) : resizeTo(x, sizes, options);
}

VARP sampled(const Call& n) {
  const int64_t mode = n.integer(2);
  const int64_t padding = n.integer(3);
  if (padding < 0 || padding > 2) fail<FileError>("there is no padding mode ", padding);
  return gridSample(n.self(), n.tensor(1),
                    {.mode = mode == 0   ? Interpolation::Linear
                             : mode == 1 ? Interpolation::Nearest
                                         : Interpolation::Cubic,
                     .padding = static_cast<GridPadding>(padding),
                     .alignCorners = n.flag(4)});
}

VARP affineGrid(const Call& n) {
  const VARP theta = n.self();
  const VARPS sizes = n.tensors(1);
  const int64_t axes = std::ssize(sizes) - 2;
  const VARP spatial = slice(n.sizes(1), 0, 2);
  VARPS coordinates;
  for (int64_t i = 0; i < axes; ++i) {
    const VARP count = cast(sizes[axes + 1 - i], theta.dtype());
    const VARP centered = cast(countTo(sizes[axes + 1 - i]), theta.dtype()) * 2 + 1 - count;
    coordinates.push_back(
        expanded(withTrailingAxes(centered / (n.flag(2) ? maximum(count - 1, 1) : count), i), {spatial}));
  }
  coordinates.push_back(expanded(scalar(1, theta.dtype()), {spatial}));
  return einsum("...k,nck->n...c", {stack(coordinates, -1), theta});
}

/// Where the patches of an image lie in the padded one.
struct Patches {
  Patches(const Call& n, const VARP& height, const VARP& width) : padding(forEachAxis(n.ints("padding"), 2)) {
    const VARPS sizes = {height, width};
    for (size_t axis = 0; axis < 2; ++axis) {
      const auto setting = [&](const char* name) { return scalar(forEachAxis(n.ints(name), 2).at(axis)); };
      padded.push_back(sizes[axis] + setting("padding") * 2);
      const VARP reach = setting("dilation") * (setting("kernel_size") - 1) + 1;
      const VARP starts =
          countTo(floorDivide(padded[axis] - reach, setting("stride")) + 1) * setting("stride");
      positions.push_back(unsqueeze(countTo(setting("kernel_size")) * setting("dilation"), {1}) + starts);
    }
  }

  /// Into the flattened pixels, as [taps, patches].
  VARP flat() const {
    const VARP all = unsqueeze(positions[0], {1, 3}) * padded[1] + unsqueeze(positions[1], {0, 2});
    return flatten(flatten(all, 2, 3), 0, 1);
  }

  Ints padding;
  VARPS padded;
  VARPS positions;
};

VARP imageToColumns(const Call& n) {
  const VARP x = n.self();
  const Patches patches(n, sizeOf(x, -2), sizeOf(x, -1));
  const VARP pixels = flatten(pad(x, patches.padding, patches.padding), -2);
  return flatten(take(pixels, patches.flat(), -1), -3, -2);
}

VARP columnsToImage(const Call& n) {
  const VARP x = n.self();
  const VARPS size = n.tensors(1);
  const Patches patches(n, size.at(0), size.at(1));
  const VARP positions = patches.flat();
  const VARP leading =
      joined({sizesOf(x, 0, x.rank() - 2), truncDivide(sizeOf(x, -2), sizeOf(positions, 0))});
  const VARP empty = expanded(scalar(0, x.dtype()), {leading, patches.padded[0] * patches.padded[1]});
  const VARP sums =
      indexAdd(empty, -1, flatten(positions), reshaped(x, {leading, sizeOf(flatten(positions), 0)}));
  VARP image = reshaped(sums, {leading, patches.padded[0], patches.padded[1]});
  for (const int axis : {0, 1})
    image = sliced(image, axis - 2, patches.padding[axis], size[axis] + patches.padding[axis]);
  return image;
}

}  // namespace

ConverterRows windowConverters() {
  return {
      {"conv1d conv2d conv3d convolution _convolution _convolution_mode conv_transpose1d conv_transpose2d "
       "conv_transpose3d",
       convolved},
      {"max_pool1d max_pool2d max_pool3d",
       [](const Call& n) { return maxPool(n.self(), kernelOf(n), maxPoolOptions(n)); }},
      {"max_pool1d_with_indices max_pool2d_with_indices max_pool3d_with_indices",
       [](const Call& n) {
         return withIndices(maxPoolWithIndices(n.self(), kernelOf(n), maxPoolOptions(n)));
       }},
      {"avg_pool1d avg_pool2d avg_pool3d", averaged},
      {"adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d _adaptive_avg_pool2d "
       "_adaptive_avg_pool3d",
       [](const Call& n) { return adaptiveAveragePool(n.self(), kernelOf(n)); }, "to a fixed size"},
      {"adaptive_max_pool1d adaptive_max_pool2d adaptive_max_pool3d",
       [](const Call& n) { return withIndices(adaptiveMaxPoolWithIndices(n.self(), kernelOf(n))); },
       "to a fixed size"},
      {"max_unpool2d max_unpool3d", unpooled},
      {"upsample_nearest1d upsample_nearest2d upsample_nearest3d _upsample_nearest_exact1d "
       "_upsample_nearest_exact2d _upsample_nearest_exact3d upsample_linear1d upsample_bilinear2d "
       "upsample_trilinear3d upsample_bicubic2d _upsample_bilinear2d_aa _upsample_bicubic2d_aa",
       resampled},
      {"grid_sampler grid_sampler_2d grid_sampler_3d", sampled},
      {"affine_grid_generator", affineGrid},
      {"im2col", imageToColumns},
      {"col2im", columnsToImage},
  };
}

}  // namespace lz::torch_reader
