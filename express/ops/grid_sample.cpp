// Sampling at given points: element-wise ops find each point's neighbours and their weights, and one kernel
// blends them.

#include "core/ops/network.hpp"
#include "core/shape_math.hpp"
#include "express/ops/network.hpp"
#include "lazulite/grad.hpp"
#include "lazulite/ops/elementwise.hpp"
#include "lazulite/ops/movement.hpp"
#include "lazulite/ops/resample.hpp"
#include "lazulite/ops/reshape.hpp"

namespace lz {
namespace {

// Makes a position negative, whatever the other two axes add to it.
constexpr int64_t kOutside = -(int64_t{1} << 29);

// One spatial axis. Variables are [N, 1, 1, 1, samples], with the taps along axis `tapAxis`.
struct SampledAxis {
  int64_t size;
  int tapAxis;
  DType dtype;
  GridSampleOptions options;

  VARP perTap(const std::vector<double>& values) const {
    Shape shape(5, 1);
    shape[tapAxis] = std::ssize(values);
    return literal(Tensor::from(values, shape).to(dtype));
  }

  VARP padded(const VARP& position) const {
    if (options.padding == GridPadding::Zeros) return position;
    const auto last = static_cast<double>(size - 1);
    if (options.padding == GridPadding::Border || size == 1) return hardtanh(position, 0, last);
    const double margin = options.alignCorners ? 0 : 0.5;
    const double span = last + 2 * margin;
    const VARP shifted = position + margin;
    const VARP folded = abs(shifted - 2 * span * round(shifted * (0.5 / span)));
    return hardtanh(folded - margin, 0, last);
  }

  // The positions of the taps and their weights.
  std::pair<VARP, VARP> taps(const VARP& coordinate) const {
    const auto last = static_cast<double>(size - 1);
    const VARP position =
        (coordinate + 1) * ((options.alignCorners ? last : last + 1) / 2) - (options.alignCorners ? 0 : 0.5);
    if (options.mode == Interpolation::Nearest) return {round(padded(position)), perTap({1})};
    const VARP centre = options.mode == Interpolation::Linear ? padded(position) : position;
    const VARP below = stopGradient(floor(centre));
    const VARP f = centre - below;
    if (options.mode == Interpolation::Linear)
      return {below + perTap({0, 1}), f * perTap({-1, 1}) + perTap({1, 0})};
    // Keys' kernel at the four taps, as polynomials in the fraction.
    constexpr double kA = -0.75;
    const VARP quadratic =
        f * perTap({kA, kA + 2, -kA - 2, -kA}) + perTap({-2 * kA, -kA - 3, 2 * kA + 3, kA});
    return {round(padded(below + perTap({-1, 0, 1, 2}))),
            (quadratic * f + perTap({kA, 0, -kA, 0})) * f + perTap({0, 1, 0, 0})};
  }
};

VARPS decomposeGridSample(const VARPS& inputs, const Attributes& attributes) {
  const GridSampleOptions options{static_cast<Interpolation>(attributes.integer("mode")),
                                  static_cast<GridPadding>(attributes.integer("padding")),
                                  attributes.flag("align_corners")};
  const VARP& x = inputs[0];
  const Shape grid = inputs[1].shape();
  const int axes = x.rank() - 2;
  const int64_t samples = productOf(grid, 1, inputs[1].rank() - 1);
  const VARP coordinates = transpose(reshape(inputs[1], {grid[0], samples, axes}));
  // Positions are summed as floats, whose arithmetic is faster, in a type that holds them exactly.
  const DType exact = productOf(x.shape(), 2, x.rank()) <= (1 << 24) ? x.dtype() : DType::Float64;
  VARP positions;
  VARP weights;
  int64_t pixels = 1;
  for (int i = 0; i < axes; ++i) {
    const SampledAxis axis{x.size(-1 - i), 3 - i, x.dtype(), options};
    const auto [taps, shares] = axis.taps(reshape(select(coordinates, 1, i), {grid[0], 1, 1, 1, samples}));
    const VARP inside = logicalAnd(taps >= 0, taps < axis.size);
    const VARP offsets = where(inside, cast(taps, exact) * pixels, kOutside);
    positions = positions ? positions + offsets : offsets;
    weights = weights ? weights * shares : shares;
    pixels *= axis.size;
  }
  const VARP blended = apply(Op::Blend,
                             {flatten(x, 2), flatten(expand(weights, positions.shape()), 1, 3),
                              flatten(cast(positions, DType::Int32), 1, 3)},
                             {{"result", BlendPart::Samples}, {"channels", x.size(1)}, {"pixels", pixels}});
  Shape shape = {grid[0], x.size(1)};
  shape.insert(shape.end(), grid.begin() + 1, grid.end() - 1);
  return {reshape(blended, shape)};
}

// One node, where the gradient of the decomposition would be a hundred in every call.
Gradients gridSampleGradient(const Expr& node, const VARP& dy) {
  return applyAll(Op::GridSampleGradient, {node.input(0), node.input(1), dy}, node.attributes());
}

VARPS decomposeGridSampleGradient(const VARPS& inputs, const Attributes& attributes) {
  return pullBack([&](const VARPS& operands) { return decomposeGridSample(operands, attributes); },
                  {inputs[0], inputs[1]}, {inputs[2]});
}

// A blend is linear in each part, so a gradient is the same op with the gradient in the result's place.
Gradients blendGradient(const Expr& node, const VARP& dy) {
  const int64_t result = node.attributes().integer("result");
  VARPS parts = node.inputs();
  parts.insert(parts.begin() + result, dy);
  Gradients gradients;
  for (int64_t part = 0; part < 3; ++part) {
    if (part == result) continue;
    VARPS operands = parts;
    operands.erase(operands.begin() + part);
    gradients.push_back(apply(Op::Blend, operands, node.attributes().with({"result", part})));
  }
  return gradients;
}

}  // namespace

VARP gridSample(const VARP& x, const VARP& grid, const GridSampleOptions& options) {
  const DType wide = widened(promote(x.dtype(), grid.dtype()));
  const VARP y =
      apply(Op::GridSample, {cast(x, wide), cast(grid, wide)},
            {{"mode", options.mode}, {"padding", options.padding}, {"align_corners", options.alignCorners}});
  return isFloating(x.dtype()) ? cast(y, x.dtype()) : y;
}

RuleRows gridSampleRules() {
  return {{Op::GridSample, gridSampleGradient, decomposeGridSample},
          {Op::GridSampleGradient, nullptr, decomposeGridSampleGradient},
          {Op::Blend, blendGradient}};
}

}  // namespace lz
