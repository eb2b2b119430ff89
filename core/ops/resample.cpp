// Shape rules of resizing and of sampling at given points.
#include "lazulite/ops/resample.hpp"

#include <cmath>

#include "core/message.hpp"
#include "core/ops/array_rows.hpp"
#include "core/ops/network.hpp"
#include "core/shape_math.hpp"
#include "core/supplied_attributes.hpp"

namespace lz {
namespace {

constexpr int64_t kLongestAxis = int64_t{1} << 29;

// One "axis" gets a "size", or is multiplied by a "scale". With both, the scale only places the elements.
// "float32_size" rounds the product to float32 first, as a scale that was stored in float32 needs.
Type resizedType(Type x, const Attributes& attributes) {
  requireWideFloat(x, "the input");
  choiceOf(attributes, "mode", Interpolation::Cubic);
  choiceOf(attributes, "coordinates", Coordinates::Asymmetric);
  choiceOf(attributes, "rounding", Rounding::Ceil);
  if (!std::isfinite(attributes.real("cubic_coefficient"))) fail("the cubic coefficient must be finite");
  int64_t& size = x.shape[normalizeAxis(attributes.integer("axis"), x.rank())];
  const int64_t before = size;
  if (attributes.has("scale") && !isUnknown(attributes, "scale")) {
    const double scale = attributes.real("scale");
    if (!std::isfinite(scale) || scale <= 0) fail<ShapeError>("the scale must be positive, but is ", scale);
  }
  if (isUnknown(attributes, "size") || isUnknown(attributes, "scale")) {
    size = kFree;
    return x;
  }
  if (attributes.has("size") || !attributes.has("scale")) {
    size = attributes.integer("size");
  } else if (before == kFree) {
    return x;
  } else {
    const double exact = std::min(static_cast<double>(before) * attributes.real("scale"), 2.0 * kLongestAxis);
    size = static_cast<int64_t>(attributes.flag("float32_size") ? static_cast<float>(exact) : exact);
  }
  if (size < 0 || std::max(size, before) > kLongestAxis || (before == 0 && size > 0)) {
    fail<ShapeError>("an axis of size ", before, " cannot be resized to ", size);
  }
  // The scale widens an antialiasing filter, whose cost must follow the sizes.
  constexpr double kMostMismatch = 64;
  if (before != kFree && attributes.has("scale") &&
      static_cast<double>(before) * attributes.real("scale") * kMostMismatch < static_cast<double>(size)) {
    fail<ShapeError>("a scale of ", attributes.real("scale"), " does not lead from the size ", before, " to ",
                     size);
  }
  return x;
}

Types resizeTypes(const Signature& in) { return {resizedType(in[0], in.attributes)}; }

Types resizeGradientTypes(const Signature& in) {
  Type x = in[0];
  const int64_t size = in.attributes.integer("input_size");
  validateShape({size}, false);
  x.shape[normalizeAxis(in.attributes.integer("axis"), x.rank())] = size;
  requireType(in[0], resizedType(x, in.attributes), "the gradient");
  return {x};
}

Types gridSampleTypes(const Signature& in) {
  requireWideFloat(in[0], "the input");
  requireSameDType(in[0], in[1]);
  choiceOf(in.attributes, "mode", Interpolation::Cubic);
  choiceOf(in.attributes, "padding", GridPadding::Reflection);
  const Shape& x = in[0].shape;
  const Shape& grid = in[1].shape;
  const int axes = in[0].rank() - 2;
  if (axes < 1 || axes > 3 || grid.size() < 2 || !mayEqual(grid[0], x[0]) || !mayEqual(grid.back(), axes)) {
    fail<ShapeError>("the input (shape ", x,
                     ") must be [N, C] and 1, 2 or 3 spatial axes, and the grid (shape ", grid,
                     ") must be [N, ...] with one coordinate for each of them last");
  }
  const int64_t pixels = productOf(x, 2, in[0].rank());
  if (pixels == 0 || pixels > kLongestAxis) {
    fail<ShapeError>("the spatial axes of shape ", x, " must have between 1 and ", kLongestAxis, " elements");
  }
  Shape shape = {x[0] == kFree ? grid[0] : x[0], x[1]};
  shape.insert(shape.end(), grid.begin() + 1, grid.end() - 1);
  return {{in[0].dtype, std::move(shape)}};
}

// (x, grid, dy)
Types gridSampleGradientTypes(const Signature& in) {
  requireType(in[2], gridSampleTypes(in)[0], "the gradient");
  return {in[0], in[1]};
}

// The operands are those of (pixels, weights, samples) that are not the "result", then the positions.
Types blendTypes(const Signature& in) {
  requireWideFloat(in[0], "the first operand");
  choiceOf(in.attributes, "result", BlendPart::Samples);
  requireType(in[2], {DType::Int32, {kFree, kFree, kFree}}, "the positions");
  const int64_t pixels = in.attributes.integer("pixels");
  const Shape& positions = in[2].shape;
  const int64_t channels = in.attributes.integer("channels");
  validateShape({channels, pixels}, false);
  Types parts = {{in[0].dtype, {positions[0], channels, pixels}},
                 {in[0].dtype, positions},
                 {in[0].dtype, {positions[0], channels, positions[2]}}};
  const auto result = parts.begin() + in.attributes.integer("result");
  const Type type = std::move(*result);
  parts.erase(result);
  requireType(in[0], parts[0], "the first operand");
  requireType(in[1], parts[1], "the second operand");
  return {type};
}

}  // namespace

OpRows resampleOps() {
  return {
      {Op::Resize, "resize", OpClass::Kernel, 1, 1, resizeTypes, {.anyAxisOrder = true}},
      {Op::ResizeGradient,
       "resize_gradient",
       OpClass::Kernel,
       1,
       1,
       resizeGradientTypes,
       {.anyAxisOrder = true}},
      {Op::GridSample, "grid_sample", OpClass::Composite, 2, 2, gridSampleTypes},
      {Op::GridSampleGradient, "grid_sample_gradient", OpClass::Composite, 3, 3, gridSampleGradientTypes},
      {Op::Blend, "blend", OpClass::Kernel, 3, 3, blendTypes},
  };
}

}  // namespace lz
