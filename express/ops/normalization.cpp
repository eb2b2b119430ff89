// Normalisations. Their gradients take the statistics again, which costs nothing once common expressions
// merge.
#include "lazulite/ops/normalization.hpp"

#include "core/message.hpp"
#include "core/shape_math.hpp"
#include "express/op_rules.hpp"
#include "express/ops/operands.hpp"
#include "lazulite/ops/creation.hpp"
#include "lazulite/ops/reduction.hpp"
#include "lazulite/ops/reshape.hpp"

namespace lz {
namespace {

Ints axesFrom(int first, int rank) {
  Ints axes = allAxes(rank);
  axes.erase(axes.begin(), axes.begin() + std::clamp(first, 0, rank));
  return axes;
}

Ints allButChannels(int rank) {
  Ints axes = axesFrom(2, rank);
  axes.insert(axes.begin(), 0);
  return axes;
}

/// A vector of channels, shaped to broadcast along axis 1.
VARP perChannel(const VARP& values, int rank) {
  return values && rank > 2 ? unsqueeze(values, axesFrom(1, rank - 1)) : values;
}

VARP affine(VARP x, const VARP& weight, const VARP& bias) {
  if (weight) x = x * cast(weight, x.dtype());
  return bias ? x + cast(bias, x.dtype()) : x;
}

/// A weight or bias that is given must have the shape of the axes from `first` up to `last`.
void checkAffine(std::string_view op, const VARP& x, int64_t first, int last, const VARP& weight,
                 const VARP& bias) {
  const Shape& shape = declaredType(x).shape;
  if (first < 0 || first >= last || last > x.rank())
    fail<ShapeError>(op, ": the input ", shape, " lacks the axes to normalise");
  const Shape expected(shape.begin() + first, shape.begin() + last);
  for (const VARP* operand : {&weight, &bias}) {
    if (!*operand || Type{operand->dtype(), expected}.accepts(declaredType(*operand))) continue;
    fail<ShapeError>(op, operand->name().empty() ? "" : " \"" + operand->name() + "\"", ": the input ", shape,
                     " needs a weight and a bias of shape ", expected, ", not ",
                     declaredType(*operand).shape);
  }
}

VARP standardize(const VARP& x, const Ints& axes, double epsilon, bool center = true) {
  return apply(Op::Standardize, {x}, {{"axes", axes}, {"epsilon", epsilon}, {"center", center}});
}

struct Spread {
  VARP mean;
  VARP centered;
  VARP variance;
};

// Two passes: the mean of the squares less the square of the mean would cancel.
Spread spreadOf(const VARP& x, const Ints& axes, bool center = true) {
  Spread spread{.centered = widened(x)};
  if (center) {
    spread.mean = mean(spread.centered, axes, true);
    spread.centered = spread.centered - spread.mean;
  }
  spread.variance = mean(square(spread.centered), axes, true);
  return spread;
}

/// One pass over a batch, which is too large to stay in cache for a second. In float64, the cancellation
/// costs fewer digits than float32 data has.
Spread batchSpreadOf(const VARP& x, const Ints& axes) {
  if (x.dtype() == DType::Float64) return spreadOf(x, axes);
  const VARP narrow = widened(x);
  const VARP wide = cast(narrow, DType::Float64);
  const VARP total = sum(wide, axes, true);
  const VARP squares = sum(wide * wide, axes, true);
  const double share = static_cast<double>(total.count()) / static_cast<double>(x.count());
  const VARP average = total * share;
  const VARP variance = cast(clip(squares * share - average * average, 0, {}), DType::Float32);
  const VARP center = cast(average, DType::Float32);
  return {center, narrow - center, variance};
}

VARPS decomposeStandardize(const VARPS& in, const Attributes& attributes) {
  const Spread spread = spreadOf(in[0], attributes.ints("axes"), attributes.flag("center"));
  return {cast(spread.centered * rsqrt(spread.variance + attributes.real("epsilon")), in[0].dtype())};
}

Gradients standardizeGradient(const Expr& node, const VARP& dy) {
  const Attributes& attributes = node.attributes();
  const Ints& axes = attributes.ints("axes");
  const Spread spread = spreadOf(node.input(0), axes, attributes.flag("center"));
  const VARP scale = rsqrt(spread.variance + attributes.real("epsilon"));
  const VARP y = spread.centered * scale;
  const VARP wide = widened(dy);
  const VARP product = wide * y;
  const VARP shift = attributes.flag("center") ? sum(wide, axes, true) : VARP();
  const VARP slope = sum(product, axes, true);
  const double factor = -static_cast<double>(slope.count()) / static_cast<double>(dy.count());
  const VARP correction = shift ? y * (slope * factor) + shift * factor : y * (slope * factor);
  return {(wide + correction) * scale};
}

/// What a batch norm's result and its gradient both need.
struct Normalizer {
  Normalizer(const VARPS& in, const Attributes& attributes) : axes(allButChannels(in[0].rank())) {
    Shape shape(in[0].rank(), 1);
    shape[1] = in[0].size(1);
    const DType dtype = promote(in[0].dtype(), DType::Float32);
    for (const VARP& vector : in)
      channels.push_back(channels.empty() ? vector : reshape(cast(vector, dtype), shape));
    count = static_cast<double>(in[0].count()) / static_cast<double>(shape[1]);
    usesBatch = attributes.flag("training") && count > 0;
    spread = usesBatch ? batchSpreadOf(in[0], axes) : Spread{channels[1], VARP(), channels[2]};
    inverseDeviation = rsqrt(spread.variance + attributes.real("epsilon"));
    scale = inverseDeviation * channels[3];
    if (!usesBatch) spread.centered = widened(in[0]) - spread.mean;
  }

  Ints axes;
  /// The operands, of which the vectors are shaped to broadcast.
  VARPS channels;
  double count;
  bool usesBatch;
  Spread spread;
  VARP inverseDeviation;
  VARP scale;
};

VARPS decomposeBatchNorm(const VARPS& in, const Attributes& attributes) {
  const Normalizer norm(in, attributes);
  VARPS results = {VARP(), in[1], in[2]};
  if (norm.usesBatch) {
    const double momentum = attributes.real("momentum");
    const auto moved = [&](int index, const VARP& batch, double weight) {
      results[index] =
          cast(flatten(norm.channels[index] * (1 - momentum) + batch * weight), in[index].dtype());
    };
    moved(1, norm.spread.mean, momentum);
    moved(2, norm.spread.variance, momentum * norm.count / (norm.count - 1));
  }
  results[0] = cast(norm.spread.centered * norm.scale + norm.channels[4], in[0].dtype());
  return results;
}

// Both sums come before any arithmetic on them, so that they share one pass.
Gradients batchNormGradient(const Expr& node, const VARP& dy) {
  const Normalizer norm(node.inputs(), node.attributes());
  const VARP wide = widened(dy);
  const VARP biasGradient = sum(wide, norm.axes, true);
  const VARP moment = sum(wide * norm.spread.centered, norm.axes, true);
  const VARP weightGradient = moment * norm.inverseDeviation;
  const VARP bySpread = weightGradient * norm.inverseDeviation * norm.scale;
  const VARP byMean = biasGradient * norm.scale;
  if (!norm.usesBatch) {
    return {wide * norm.scale, flatten(-byMean), flatten(bySpread * -0.5), flatten(weightGradient),
            flatten(biasGradient)};
  }
  const VARP slope = bySpread * (-1 / norm.count);
  const VARP shift = byMean * (-1 / norm.count);
  const VARP correction = norm.spread.centered * slope + shift;
  return {wide * norm.scale + correction, VARP(), VARP(), flatten(weightGradient), flatten(biasGradient)};
}

VARPS decomposeGroupNorm(const VARPS& in, const Attributes& attributes) {
  const Shape shape = in[0].shape();
  const int64_t groups = attributes.integer("groups");
  const VARP grouped =
      reshape(in[0], {shape[0], groups, shape[1] / groups, productOf(shape, 2, in[0].rank())});
  return {reshape(standardize(grouped, {2, 3}, attributes.real("epsilon")), shape)};
}

VARP channelAffine(const VARP& x, const VARP& weight, const VARP& bias) {
  return affine(x, perChannel(weight, x.rank()), perChannel(bias, x.rank()));
}

}  // namespace

VARP batchNorm(const VARP& x, const VARP& runningMean, const VARP& runningVariance, const VARP& weight,
               const VARP& bias, const BatchNormOptions& options) {
  if (!runningMean && !runningVariance) {
    checkAffine("batchNorm", x, 1, 2, weight, bias);
    return channelAffine(standardize(x, allButChannels(x.rank()), options.epsilon), weight, bias);
  }
  return apply(
      Op::BatchNorm,
      {x, runningMean, runningVariance, weight ? weight : onesLike(runningMean),
       bias ? bias : zerosLike(runningMean)},
      {{"training", options.training}, {"momentum", options.momentum}, {"epsilon", options.epsilon}});
}

VARP layerNorm(const VARP& x, int axisCount, const VARP& weight, const VARP& bias, double epsilon) {
  checkAffine("layerNorm", x, int64_t{x.rank()} - axisCount, x.rank(), weight, bias);
  return affine(standardize(x, axesFrom(x.rank() - axisCount, x.rank()), epsilon), weight, bias);
}

VARP rmsNorm(const VARP& x, int axisCount, const VARP& weight, double epsilon) {
  checkAffine("rmsNorm", x, int64_t{x.rank()} - axisCount, x.rank(), weight, {});
  return affine(standardize(x, axesFrom(x.rank() - axisCount, x.rank()), epsilon, false), weight, {});
}

VARP groupNorm(const VARP& x, int64_t groups, const VARP& weight, const VARP& bias, double epsilon) {
  checkAffine("groupNorm", x, 1, 2, weight, bias);
  return channelAffine(apply(Op::GroupNorm, {x}, {{"groups", groups}, {"epsilon", epsilon}}), weight, bias);
}

VARP instanceNorm(const VARP& x, const VARP& weight, const VARP& bias, double epsilon) {
  checkAffine("instanceNorm", x, 2, x.rank(), {}, {});
  checkAffine("instanceNorm", x, 1, 2, weight, bias);
  return channelAffine(standardize(x, axesFrom(2, x.rank()), epsilon), weight, bias);
}

VARP normalize(const VARP& x, double p, int64_t axis, double epsilon) {
  return x / clip(vectorNorm(x, p, {axis}, true), epsilon, {});
}

RuleRows normalizationRules() {
  return {
      {Op::BatchNorm, batchNormGradient, decomposeBatchNorm},
      {Op::Standardize, standardizeGradient, decomposeStandardize},
      {Op::GroupNorm, nullptr, decomposeGroupNorm},
  };
}

}  // namespace lz
