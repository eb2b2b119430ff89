// Converters of normalisations and per-channel scales.
#include "core/shape_math.hpp"
#include "formats/import/image_ops.hpp"
#include "formats/ncnn/layer.hpp"
#include "lazulite/ops/normalization.hpp"
#include "lazulite/ops/pool.hpp"
#include "lazulite/ops/reduction.hpp"

namespace lz::ncnn_reader {
namespace {

constexpr double kUsualEpsilon = 0.001;

struct Affine {
  VARP weight;
  VARP bias;
};

Affine readAffine(Layer& l, bool isStored, const Shape& shape) {
  return isStored ? Affine{l.readWeight("weight", shape), l.readWeight("bias", shape)} : Affine{};
}

VARP batchNormalized(Layer& l) {
  const Shape shape = {l.positive(0)};
  const auto statistic = [&](std::string_view role) {
    return l.import().stored(message(l.stored().name, ".", role), l.read(shape, Coding::Plain), Kind::Buffer);
  };
  const VARP weight = l.readWeight("weight", shape);
  const VARP means = statistic("running_mean");
  const VARP variances = statistic("running_var");
  return batchNorm(l.input(), means, variances, weight, l.readWeight("bias", shape), {.epsilon = l.real(1)});
}

/// The last sizes of the input, which hold the number of elements in parameter 0. Without it, the width.
Shape normalizedShape(Layer& l) {
  const int64_t count = l.integer(0);
  Shape shape = {extentOf(l.input(), -1)};
  if (count == 0) return shape;
  if (shape[0] == kFree) return {count};
  while (elementCount(shape) < count && std::ssize(shape) < dimsOf(l.input())) {
    const int64_t size = extentOf(l.input(), -1 - std::ssize(shape));
    shape.insert(shape.begin(), size == kFree ? sizeWithin(count, shape) : size);
  }
  if (elementCount(shape) != count) fail<ShapeError>("no last axes of its input hold ", count, " elements");
  return shape;
}

VARP lastAxesNormalized(Layer& l, bool isCentred) {
  const Shape shape = normalizedShape(l);
  const int count = static_cast<int>(shape.size());
  const double epsilon = l.real(1, kUsualEpsilon);
  const VARP weight = l.flag(2, true) ? l.readWeight("weight", shape) : VARP();
  const VARP bias = weight && isCentred ? l.readWeight("bias", shape) : VARP();
  // With a free width it is not known how many axes hold those elements.
  const bool isRegrouped = extentOf(l.input(), -1) != shape.back();
  const VARP x = isRegrouped ? reshaped(l.input(), {sizeOf(l.input(), 0), -1, shape[0]}) : l.input();
  const VARP y = isCentred ? layerNorm(x, count, weight, bias, epsilon) : rmsNorm(x, count, weight, epsilon);
  return isRegrouped ? reshaped(y, {shapeOf(l.input())}) : y;
}

VARP groupNormalized(Layer& l) {
  const auto [weight, bias] = readAffine(l, l.flag(3, true), {l.integer(1)});
  return groupNorm(l.input(), l.positive(0, 1), weight, bias, l.real(2, kUsualEpsilon));
}

VARP instanceNormalized(Layer& l) {
  const auto [weight, bias] = readAffine(l, l.flag(2, true), {l.integer(0)});
  return instanceNorm(l.input(), weight, bias, l.real(1, kUsualEpsilon));
}

VARP lengthNormalized(Layer& l) {
  enum : uint8_t { AddToSquare, LimitLength, LimitSquare, Count };
  const VARP& x = l.input();
  const bool hasChannels = dimsOf(x) > 2;
  const bool acrossPixels = l.flag(0);
  const bool acrossChannels = l.flag(4, true);
  Ints axes;
  for (int axis = 1; axis < x.rank(); ++axis) {
    if (hasChannels && axis == 1 ? acrossChannels : acrossPixels) axes.push_back(axis);
  }
  const double epsilon = l.real(2, 0.0001);
  const int64_t mode = l.choice(9, Count);
  const VARP squares = axes.empty() ? square(x) : sum(square(x), axes, true);
  const VARP floored = mode == AddToSquare
                           ? squares + epsilon
                           : maximum(squares, mode == LimitLength ? epsilon * epsilon : epsilon);
  l.skip({1});
  return x * rsqrt(floored) * perChannel(l.readWeight("weight", {l.positive(3)}), x);
}

VARP responseNormalized(Layer& l) {
  const VARP& x = l.inputOfDims(0, 3);
  const int64_t size = l.positive(1, 5);
  const double alpha = l.real(2, 1);
  const double beta = l.real(3, 0.75);
  const double bias = l.real(4, 1);
  const int64_t half = size / 2;
  if (l.choice(0, 2) == 0) {
    // Across channels the window is always odd, but the divisor is the size as given.
    const int64_t odd = 2 * half + 1;
    return localResponseNorm(x, odd, alpha * static_cast<double>(odd) / static_cast<double>(size), beta,
                             bias);
  }
  const VARP means = averagePool(square(x), {size, size},
                                 {.stride = {1}, .padding = {half, half, size - 1 - half, size - 1 - half}});
  return x * pow(means * alpha + bias, -beta);
}

VARP channelsScaled(Layer& l) {
  const VARP& x = l.input();
  if (l.integer(0) == kUnset) return x * perChannel(flatten(l.input(1), 1), x);
  const Shape shape = {l.positive(0)};
  const VARP y = x * perChannel(l.readWeight("weight", shape), x);
  return l.flag(1) ? y + perChannel(l.readWeight("bias", shape), x) : y;
}

}  // namespace

LayerRows normLayers() {
  return {
      {"BatchNorm", batchNormalized},
      {"Bias",
       [](Layer& l) { return l.input() + perChannel(l.readWeight("bias", {l.positive(0)}), l.input()); }},
      {"GroupNorm", groupNormalized},
      {"InstanceNorm", instanceNormalized},
      {"LayerNorm", [](Layer& l) { return lastAxesNormalized(l, true); }},
      {"LRN", responseNormalized},
      {"Normalize", lengthNormalized},
      {"RMSNorm", [](Layer& l) { return lastAxesNormalized(l, false); }},
      {"Scale", channelsScaled},
  };
}

}  // namespace lz::ncnn_reader
