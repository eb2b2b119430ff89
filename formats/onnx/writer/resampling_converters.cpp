// Resizing and sampling on a grid as ONNX nodes.
#include <algorithm>
#include <cmath>
#include <limits>

#include "express/apply.hpp"
#include "formats/onnx/writer/graph_builder.hpp"
#include "lazulite/ops/creation.hpp"
#include "lazulite/ops/elementwise.hpp"
#include "lazulite/ops/indexing.hpp"
#include "lazulite/ops/movement.hpp"
#include "lazulite/ops/resample.hpp"
#include "lazulite/ops/reshape.hpp"

namespace lz::onnx_writer {
namespace {

bool resizesAlike(const Step& a, const Step& b) {
  const auto isSame = [&](const Attribute& each) {
    const AttributeValue* other = b.attributes.find(each.name);
    return other != nullptr &&
           (each.name == "axis" || each.name == "size" || each.name == "scale" || *other == each.value);
  };
  return std::all_of(a.attributes.all().begin(), a.attributes.all().end(), isSame);
}

/// PyTorch's "nearest-exact". Its positions are often ties, which a runtime's float32 would break either way.
VARP nearestCentres(const Step& n, const VARPS& in) {
  const VARP count = n.variableOf("size", in);
  return take(in[0], truncDivide((countTo(count) * 2 + 1) * sizeOf(in[0], n.axis()), count * 2), n.axis());
}

/// In float32. One that is not exact there is rounded up, so that 10 times 0.7 stays 7.
VARP scaleOf(const Step& n, const VARPS& in) {
  if (!n.isKnown("scale")) return cast(n.variableOf("scale", in), DType::Float32);
  const double exact = n.attributes.real("scale");
  const auto scale = static_cast<float>(exact);
  return scalar(scale < exact ? std::nextafter(scale, std::numeric_limits<float>::max()) : scale);
}

/// The size that the step's scale gives its axis.
VARP scaledSizeOf(const Step& n, const VARPS& in) {
  const VARP size = cast(sizeOf(in[0], n.axis()), DType::Float64);
  const VARP exact = n.isKnown("scale") ? size * n.attributes.real("scale")
                                        : size * cast(n.variableOf("scale", in), DType::Float64);
  return cast(n.attributes.flag("float32_size") ? cast(exact, DType::Float32) : exact, DType::Int64);
}

/// We resize one axis at a time, and ONNX all in one node.
Wires convertResize(const Step& n) {
  const auto is = [&](std::string_view name, auto choice) {
    return n.attributes.integer(name) == static_cast<int64_t>(choice);
  };
  if (n.attributes.has("size") && is("mode", Interpolation::Nearest) &&
      is("coordinates", Coordinates::HalfPixel) && is("rounding", Rounding::HalfUp)) {
    return {n.compute([&](const VARPS& in) { return nearestCentres(n, in); })};
  }
  const int rank = n.type(0).rank();
  std::vector<const Step*> byAxis(rank);
  const Step* first = &n;
  for (const Step* step = &n; step && resizesAlike(n, *step) && !byAxis[step->axis()];
       step = step->feeder(0, Op::Resize)) {
    first = byAxis[step->axis()] = step;
  }
  const bool hasScale = n.attributes.has("scale");
  if (hasScale && n.attributes.has("size")) return n.refuse("that keeps the aspect ratio");
  // Given scales, the standard aligns corners over the size before it is rounded.
  const bool alignsRoundedSize =
      is("coordinates", Coordinates::AlignCorners) && !n.attributes.flag("fractional_corners");
  const bool antialias = n.attributes.flag("antialias") && !is("mode", Interpolation::Nearest);
  if (hasScale && alignsRoundedSize && antialias)
    return n.refuse("by a scale, antialiased, with aligned corners");
  const bool byScale = hasScale && !alignsRoundedSize;
  Values amounts;
  for (int axis = 0; axis < rank; ++axis) {
    const Step& step = byAxis[axis] ? *byAxis[axis] : *first;
    amounts.push_back(n.builder.lower(step.operands, [&](const VARPS& in) {
      if (byAxis[axis] == nullptr)
        return VARPS{byScale ? constant(std::vector{1.0F}, {1}) : sizeOf(in[0], axis)};
      if (byScale) return VARPS{reshape(scaleOf(step, in), {1})};
      return VARPS{reshape(hasScale ? scaledSizeOf(step, in) : step.variableOf("size", in), {1})};
    })[0]);
  }
  const Wire all = n.builder.lower(amounts, [](const VARPS& in) { return VARPS{concat(in)}; })[0].wire;
  const Wires inputs = {first->input(0), {}, byScale ? all : Wire(), byScale ? Wire() : all};

  constexpr const char* kModes[] = {"nearest", "linear", "cubic"};
  constexpr const char* kCoordinates[] = {"half_pixel", "pytorch_half_pixel", "half_pixel_symmetric",
                                          "align_corners", "asymmetric"};
  constexpr const char* kRoundings[] = {"round_prefer_ceil", "round_prefer_floor", "floor", "ceil"};
  const Attributes& options = n.attributes;
  const int64_t mode = options.integer("mode");
  if (is("coordinates", Coordinates::HalfPixelSymmetric)) n.builder.needOpset(19);
  const bool hasOuterTaps = antialias || is("mode", Interpolation::Cubic);
  return {n.add("Resize", inputs,
                {{"mode", kModes[mode]},
                 {"coordinate_transformation_mode", kCoordinates[options.integer("coordinates")]},
                 {"nearest_mode", kRoundings[options.integer("rounding")]},
                 {"antialias", antialias},
                 {"exclude_outside", hasOuterTaps && options.flag("exclude_outside")},
                 {"cubic_coeff_a", options.real("cubic_coefficient")}})};
}

/// As ONNX wants it: at least two spatial axes, and as many in the grid.
VARP sampleWithEqualRanks(const VARPS& in, const Attributes& attributes) {
  const VARP x = in[0].rank() == 3 ? unsqueeze(in[0], {2}) : in[0];
  VARP points = in[1].rank() == 2 ? unsqueeze(in[1], {1}) : flatten(in[1], 1, -2);
  if (in[0].rank() == 3) points = pad(points, {0}, {1});
  const VARP samples = apply(Op::GridSample, {x, unsqueeze(points, axesFrom(2, x.rank() - 1))}, attributes);
  return reshapeTo(samples, concat({slice(shapeOf(samples), 0, 0, 2), slice(shapeOf(in[1]), 0, 1, -1)}));
}

Wires convertGridSample(const Step& n) {
  const int rank = n.type(0).rank();
  if (rank == 3 || n.type(1).rank() != rank)
    return {n.compute([&](const VARPS& in) { return sampleWithEqualRanks(in, n.attributes); })};
  if (rank != 4 || n.type(0).dtype == DType::Float64) n.builder.needOpset(20);
  constexpr const char* kOldModes[] = {"nearest", "bilinear", "bicubic"};
  constexpr const char* kModes[] = {"nearest", "linear", "cubic"};
  constexpr const char* kPaddings[] = {"zeros", "border", "reflection"};
  return {n.add("GridSample", {n.input(0), n.input(1)},
                {{"mode", (n.builder.opset() < 20 ? kOldModes : kModes)[n.attributes.integer("mode")]},
                 {"padding_mode", kPaddings[n.attributes.integer("padding")]},
                 {"align_corners", n.attributes.flag("align_corners")}})};
}

}  // namespace

Converters resamplingConverters() {
  return {
      {Op::Resize, convertResize},
      {Op::GridSample, convertGridSample},
  };
}

}  // namespace lz::onnx_writer
