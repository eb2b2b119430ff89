// Convolutions. The op and its two gradients are one trilinear form, so they differentiate into each other.
#include "lazulite/ops/conv.hpp"

#include "core/message.hpp"
#include "core/shape_math.hpp"
#include "core/window.hpp"
#include "express/ops/network.hpp"
#include "lazulite/ops/elementwise.hpp"
#include "lazulite/ops/movement.hpp"
#include "lazulite/ops/reshape.hpp"

namespace lz {
namespace {

size_t spatialRank(const VARP& weight) {
  const int rank = weight.rank();
  if (rank < 3 || rank > kMaxWindowAxes + 2) {
    fail<ShapeError>(
        "conv: the weight must have two axes of channels and 1, 2 or 3 spatial ones, but has shape ",
        declaredType(weight).shape);
  }
  return rank - 2;
}

template <typename Options>
Attributes attributesOf(const VARP& weight, const Options& options) {
  const size_t rank = spatialRank(weight);
  try {
    std::vector<Attribute> list = windowAttributes(rank, options.stride, options.padding, options.dilation);
    list.emplace_back("groups", options.groups);
    if constexpr (std::is_same_v<Options, ConvTransposeOptions>) {
      list.emplace_back("output_padding", perAxis(options.outputPadding, rank, "output padding"));
    }
    return Attributes(std::move(list));
  } catch (const Error&) {
    rethrowWithContext("conv: ");
  }
}

VARP convolve(Op op, const VARP& x, const VARP& weight, const VARP& bias, const Attributes& attributes) {
  const DType dtype = promote(x.dtype(), weight.dtype());
  const DType wide = widened(dtype);
  const bool unbatched = x.rank() + 1 == weight.rank();
  VARP y = apply(op, {cast(unbatched ? unsqueeze(x, {0}) : x, wide), cast(weight, wide)}, attributes);
  if (bias) {
    const int64_t channels = declaredType(y).shape[1];
    if (bias.rank() != 1 || !mayEqual(declaredType(bias).shape[0], channels)) {
      fail<ShapeError>("conv: the bias must have one value for each of the ", channels,
                       " output channels, but has shape ", declaredType(bias).shape);
    }
    Ints spatial = allAxes(weight.rank() - 1);
    spatial.erase(spatial.begin());
    y = y + unsqueeze(cast(bias, wide), spatial);
  }
  return cast(unbatched ? squeeze(y, {0}) : y, dtype);
}

Ints spatialSize(const Shape& shape) { return {shape.begin() + 2, shape.end()}; }

// The three ops, with the window of `node` and a result of the given shape.
class Directions {
 public:
  explicit Directions(const Expr& node) {
    for (const char* name : {"stride", "padding", "dilation", "groups"}) {
      shared_.emplace_back(name, *node.attributes().find(name));
    }
  }

  VARP output(const VARP& x, const VARP& weight, const Shape& shape) const {
    const VARP y = apply(Op::Conv, {x, weight}, Attributes(shared_));
    // Output padding past the stride makes room for windows that the transposed convolution did not have.
    return y.shape() == shape ? y : sliceAxes(y, Ints(shape.size(), 0), shape);
  }

  VARP input(const VARP& dy, const VARP& weight, const Shape& shape) const {
    const Attributes attributes(shared_);
    Ints extra;
    for (WindowAxis axis : windowAxes(attributes, spatialSize(weight.shape()))) {
      axis.output = dy.size(std::ssize(extra) + 2);
      extra.push_back(shape[extra.size() + 2] - axis.coveredInput());
    }
    return apply(Op::ConvInputGradient, {dy, weight}, attributes.with({"output_padding", extra}));
  }

  VARP weight(const VARP& dy, const VARP& x, const Shape& shape) const {
    return apply(Op::ConvWeightGradient, {dy, x}, Attributes(shared_).with({"kernel", spatialSize(shape)}));
  }

 private:
  std::vector<Attribute> shared_;
};

Gradients convGradient(const Expr& node, const VARP& dy) {
  const Directions directions(node);
  const VARP x = node.input(0);
  const VARP weight = node.input(1);
  const VARP dWeight = directions.weight(dy, x, weight.shape());
  return {directions.input(dy, weight, x.shape()), dWeight};
}

Gradients inputGradientGradient(const Expr& node, const VARP& dx) {
  const Directions directions(node);
  const VARP y = node.input(0);
  const VARP weight = node.input(1);
  const VARP dWeight = directions.weight(y, dx, weight.shape());
  return {directions.output(dx, weight, y.shape()), dWeight};
}

Gradients weightGradientGradient(const Expr& node, const VARP& dWeight) {
  const Directions directions(node);
  const VARP y = node.input(0);
  const VARP x = node.input(1);
  return {directions.output(x, dWeight, y.shape()), directions.input(y, dWeight, x.shape())};
}

}  // namespace

VARP conv(const VARP& x, const VARP& weight, const VARP& bias, const ConvOptions& options) {
  return convolve(Op::Conv, x, weight, bias, attributesOf(weight, options));
}

VARP convTranspose(const VARP& x, const VARP& weight, const VARP& bias, const ConvTransposeOptions& options) {
  return convolve(Op::ConvInputGradient, x, weight, bias, attributesOf(weight, options));
}

Ints samePadding(const Ints& kernel, const Ints& dilation) {
  const size_t rank = kernel.size();
  Ints padding(2 * rank);
  const std::vector<WindowAxis> axes =
      windowAxes(Attributes(windowAttributes(rank, {1}, {0}, dilation)), kernel);
  for (size_t i = 0; i < rank; ++i) {
    padding[i] = (axes[i].extent() - 1) / 2;
    padding[rank + i] = axes[i].extent() / 2;
  }
  return padding;
}

RuleRows convRules() {
  return {
      {Op::Conv, convGradient},
      {Op::ConvInputGradient, inputGradientGradient},
      {Op::ConvWeightGradient, weightGradientGradient},
  };
}

}  // namespace lz
