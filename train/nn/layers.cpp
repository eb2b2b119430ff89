// Dense, convolutional, pooling and element-wise layers.
#include "lazulite/nn/layers.hpp"

#include <cmath>

#include "lazulite/ops/activation.hpp"
#include "lazulite/ops/conv.hpp"
#include "lazulite/ops/creation.hpp"
#include "lazulite/ops/indexing.hpp"
#include "lazulite/ops/linalg.hpp"
#include "lazulite/ops/random.hpp"
#include "lazulite/ops/reshape.hpp"
#include "train/nn/layer_checks.hpp"
#include "train/weights/layer_weights.hpp"

namespace lz {
namespace {

/// PyTorch's default for a weight and its bias: uniform within one over the root of the weight's fan-in.
VARP firstValues(const Shape& shape, const Shape& weightShape) {
  const int64_t fanIn = elementCount({weightShape.begin() + 1, weightShape.end()});
  const double bound = fanIn > 0 ? 1 / std::sqrt(fanIn) : 0;
  return randomUniform(shape, -bound, bound);
}

Shape convWeightShape(std::string_view layer, int64_t whole, int64_t grouped, const Ints& kernel,
                      int64_t groups) {
  if (kernel.empty() || kernel.size() > 3) fail<ShapeError>(layer, ": a kernel has 1 to 3 sizes");
  for (const int64_t size : kernel) requireAtLeast(1, layer, "a kernel's size", size);
  for (const int64_t channels : {whole, grouped}) {
    requireAtLeast(0, layer, "the number of channels", channels);
    requireDivides(layer, groups, "groups", channels, "channels");
  }
  Shape shape{whole, grouped / groups};
  shape.insert(shape.end(), kernel.begin(), kernel.end());
  return shape;
}

std::string unlessDefault(std::string_view name, const Ints& values, int64_t usual) {
  if (std::ranges::all_of(values, [&](int64_t value) { return value == usual; })) return {};
  return message(", ", name, "=", values.size() == 1 ? message(values[0]) : listText(values));
}

std::string convSettings(int64_t in, int64_t out, const Shape& weight, const auto& options,
                         const VARP& bias) {
  return message(in, ", ", out, ", kernel=", listText({weight.begin() + 2, weight.end()}),
                 unlessDefault("stride", options.stride, 1), unlessDefault("padding", options.padding, 0),
                 unlessDefault("dilation", options.dilation, 1), unlessDefault("groups", {options.groups}, 1),
                 bias ? "" : ", no bias");
}

std::string poolSettings(const Ints& kernel, const auto& options) {
  return message(listText(kernel), unlessDefault("stride", options.stride, 0),
                 unlessDefault("padding", options.padding, 0));
}

using Unary = VARP (*)(const VARP&);

Unary activationNamed(const std::string& name) {
  static constexpr std::pair<std::string_view, Unary> kActivations[] = {
      {"identity", [](const VARP& x) { return x; }},
      {"relu", relu},
      {"relu6", relu6},
      {"leaky_relu", [](const VARP& x) { return leakyRelu(x); }},
      {"elu", [](const VARP& x) { return elu(x); }},
      {"selu", selu},
      {"gelu", gelu},
      {"gelu_new", geluTanh},
      {"gelu_pytorch_tanh", geluTanh},
      {"silu", silu},
      {"swish", silu},
      {"mish", mish},
      {"sigmoid", sigmoid},
      {"tanh", tanh},
      {"softplus", [](const VARP& x) { return softplus(x); }},
      {"hardsigmoid", [](const VARP& x) { return hardSigmoid(x); }},
      {"hardswish", hardSwish},
  };
  std::string known;
  for (const auto& [candidate, function] : kActivations) {
    if (candidate == name) return function;
    known += message(known.empty() ? "" : ", ", candidate);
  }
  fail("there is no activation \"", name, "\"; there are ", known);
}

}  // namespace

Linear::Linear(int64_t inFeatures, int64_t outFeatures, bool hasBias) : Module("Linear") {
  const Shape shape{outFeatures, inFeatures};
  for (const int64_t features : shape) requireAtLeast(0, type(), "the number of features", features);
  weight = addParameter("weight", firstValues(shape, shape));
  bias = addParameter("bias", hasBias ? firstValues({outFeatures}, shape) : VARP());
}

VARPS Linear::onForward(const VARPS& inputs) {
  requireInputs(inputs, 1, 1);
  return {
      withAdapter(*this, WeightUse::Dense, linear(inputs[0], layerWeight(*this, weight), bias), inputs[0])};
}

std::string Linear::settings() const {
  const Shape shape = layerWeight(*this, weight).shape();
  return message(shape.at(1), ", ", shape[0], bias ? "" : ", no bias");
}

Embedding::Embedding(int64_t rows, int64_t size, std::optional<int64_t> paddingIndex)
    : Module("Embedding"), paddingIndex_(paddingIndex) {
  requireAtLeast(0, type(), "the number of rows", rows);
  requireAtLeast(0, type(), "a row's size", size);
  Tensor table = randomNormal({rows, size}).read();
  if (paddingIndex) {
    if (*paddingIndex < -rows || *paddingIndex >= rows) {
      fail<IndexError>("Embedding: the padding index ", *paddingIndex, " is not among its ", rows, " rows");
    }
    const int64_t row = (*paddingIndex + rows) % rows;
    std::ranges::fill(table.mutableValues<float>().subspan(row * size, size), 0);
    paddingIndex_ = row;
  }
  weight = addParameter("weight", parameter(std::move(table)));
}

VARPS Embedding::onForward(const VARPS& inputs) {
  requireInputs(inputs, 1, 1);
  const auto lookUp = [&](const VARP& ids, const VARP& table) {
    return embedding(ids, table, paddingIndex_);
  };
  return {
      withAdapter(*this, WeightUse::Table, lookUp(inputs[0], layerWeight(*this, weight)), inputs[0], lookUp)};
}

std::string Embedding::settings() const {
  const Shape shape = layerWeight(*this, weight).shape();
  return message(shape.at(0), ", ", shape.at(1));
}

Ints Sizes::forRank(int rank) const {
  if (size() == 1) return Ints(rank, front());  // NOLINT(modernize-return-braced-init-list)
  if (std::ssize(*this) != rank) fail<ShapeError>("expected 1 or ", rank, " sizes, not ", listText(*this));
  return {begin(), end()};
}

Conv::Conv(int64_t inChannels, int64_t outChannels, const Ints& kernel, ConvLayerOptions options)
    : Module(message("Conv", kernel.size(), "d")), options_(std::move(options)) {
  const Shape shape = convWeightShape(type(), outChannels, inChannels, kernel, options_.groups);
  weight = addParameter("weight", firstValues(shape, shape));
  bias = addParameter("bias", options_.bias ? firstValues({outChannels}, shape) : VARP());
}

VARPS Conv::onForward(const VARPS& inputs) {
  requireInputs(inputs, 1, 1);
  ConvOptions options{options_.stride, options_.padding, options_.dilation, options_.groups};
  const VARP filters = layerWeight(*this, weight);
  const auto convolve = [&](const VARP& x) -> VARPS {
    return {
        withAdapter(*this, WeightUse::Convolution, conv(x, filters, bias, options), x,
                    [&](const VARP& kept, const VARP& factor) { return conv(kept, factor, {}, options); })};
  };
  if (options_.padMode == PadMode::Constant) return convolve(inputs[0]);

  const int rank = filters.rank() - 2;
  const Ints amounts =
      std::ssize(options.padding) == 2L * rank ? options.padding : options_.padding.forRank(rank);
  const VARP padded = pad(inputs[0], {amounts.begin(), amounts.begin() + rank},
                          {amounts.end() - rank, amounts.end()}, options_.padMode);
  options.padding = {0};
  return convolve(padded);
}

std::string Conv::settings() const {
  const Shape shape = layerWeight(*this, weight).shape();
  return convSettings(shape[1] * options_.groups, shape[0], shape, options_, bias);
}

ConvTranspose::ConvTranspose(int64_t inChannels, int64_t outChannels, const Ints& kernel,
                             ConvTransposeLayerOptions options)
    : Module(message("ConvTranspose", kernel.size(), "d")), options_(std::move(options)) {
  const Shape shape = convWeightShape(type(), inChannels, outChannels, kernel, options_.groups);
  weight = addParameter("weight", firstValues(shape, shape));
  bias = addParameter("bias", options_.bias ? firstValues({outChannels}, shape) : VARP());
}

VARPS ConvTranspose::onForward(const VARPS& inputs) {
  requireInputs(inputs, 1, 1);
  return {convTranspose(
      inputs[0], weight, bias,
      {options_.stride, options_.padding, options_.outputPadding, options_.dilation, options_.groups})};
}

std::string ConvTranspose::settings() const {
  return convSettings(weight.size(0), weight.size(1) * options_.groups, weight.shape(), options_, bias);
}

MaxPool::MaxPool(const Ints& kernel, const MaxPoolOptions& options)
    : Lambda([=](const VARP& x) { return maxPool(x, kernel, options); }, "MaxPool",
             poolSettings(kernel, options)) {}

AveragePool::AveragePool(const Ints& kernel, const AveragePoolOptions& options)
    : Lambda([=](const VARP& x) { return averagePool(x, kernel, options); }, "AveragePool",
             poolSettings(kernel, options)) {}

AdaptiveMaxPool::AdaptiveMaxPool(const Ints& size)
    : Lambda([=](const VARP& x) { return adaptiveMaxPool(x, size); }, "AdaptiveMaxPool", listText(size)) {}

AdaptiveAveragePool::AdaptiveAveragePool(const Ints& size)
    : Lambda([=](const VARP& x) { return adaptiveAveragePool(x, size); }, "AdaptiveAveragePool",
             listText(size)) {}

Flatten::Flatten(int64_t first, int64_t last)
    : Lambda([=](const VARP& x) { return flatten(x, first, last); }, "Flatten") {}

Activation::Activation(const std::string& name) : Lambda(activationNamed(name), "Activation", name) {}

PReLU::PReLU(int64_t channels, double slope) : Module("PReLU") {
  requireAtLeast(1, type(), "the number of channels", channels);
  weight = addParameter("weight", full({channels}, slope));
}

VARPS PReLU::onForward(const VARPS& inputs) {
  requireInputs(inputs, 1, 1);
  return {prelu(inputs[0], weight)};
}

Dropout::Dropout(double probability, Unit unit) : Module("Dropout"), unit_(unit) {
  setProbability(probability);
}

void Dropout::setProbability(double probability) {
  requireProbability(type(), probability);
  probability_ = probability;
}

VARPS Dropout::onForward(const VARPS& inputs) {
  requireInputs(inputs, 1, 1);
  const auto drop = unit_ == Unit::Element   ? dropout
                    : unit_ == Unit::Channel ? channelDropout
                                             : sampleDropout;
  return {drop(inputs[0], probability_, getIsTraining())};
}

std::string Dropout::settings() const {
  return message(probability_, unit_ == Unit::Element   ? ""
                               : unit_ == Unit::Channel ? ", channels"
                                                        : ", samples");
}

}  // namespace lz
