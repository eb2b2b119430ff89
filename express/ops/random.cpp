// Random numbers and dropout, all made from uniform draws.
#include "lazulite/ops/random.hpp"

#include <cmath>
#include <numbers>

#include "core/message.hpp"
#include "core/ops/array_rows.hpp"
#include "express/ops/array_rules.hpp"
#include "lazulite/ops/creation.hpp"
#include "lazulite/ops/reshape.hpp"

namespace lz {
namespace {

VARP draw(Op op, const Shape& shape, DType dtype) {
  return apply(op, {}, {{"shape", shape}, {"dtype", widened(dtype)}, {"stream", 0}});
}

VARP drawLike(Op op, const VARP& x) {
  const Type& type = declaredType(x);
  if (isFixed(type.shape)) return draw(op, type.shape, type.dtype);
  return apply(op, {shapeOf(x)}, {{"shape", FromOperand{0}}, {"dtype", widened(type.dtype)}, {"stream", 0}});
}

void requireReal(std::string_view op, DType dtype) {
  if (!isFloating(dtype)) fail<TypeError>(op, ": the dtype must be floating, not ", dtype);
}

VARP toInterval(const VARP& unit, double low, double high, DType dtype) {
  requireReal("randomUniform", dtype);
  if (low > high || !std::isfinite(high - low))
    fail("randomUniform: [", low, ", ", high, ") is no finite interval");
  if (low == 0 && high == 1 && dtype == unit.dtype()) return unit;
  // Rounding can reach the upper end.
  const VARP scaled = cast(unit * (high - low) + low, dtype);
  return where(scaled < scalar(high, dtype), scaled, low);
}

VARP toMoments(const VARP& standard, double mean, double deviation, DType dtype) {
  requireReal("randomNormal", dtype);
  if (deviation < 0 || std::isnan(deviation)) fail("randomNormal: the deviation cannot be ", deviation);
  return cast(mean == 0 && deviation == 1 ? standard : standard * deviation + mean, dtype);
}

/// Box and Muller's transform.
VARPS decomposeNormal(const VARPS& inputs, const Attributes& attributes) {
  const auto uniform = [&](int stream) {
    return applyWithKey(Op::RandomUniform, {}, attributes.with({"stream", stream}), inputs.back())[0];
  };
  const VARP radius = uniform(0);
  const VARP angle = uniform(1);
  return {sqrt(log(1 - radius) * -2) * cos(angle * std::numbers::pi)};
}

VARP dropAlong(const VARP& x, double p, bool training, int maskRank) {
  return apply(Op::Dropout, {x}, {{"p", p}, {"training", training}, {"mask_rank", maskRank}});
}

VARPS decomposeDropout(const VARPS& inputs, const Attributes& attributes) {
  const VARP& x = inputs[0];
  if (!isRandom(Op::Dropout, attributes)) return {x};
  Shape shape = x.shape();
  std::fill(shape.begin() + attributes.integer("mask_rank"), shape.end(), 1);
  const double kept = 1 - attributes.real("p");
  const Attributes mask{{"shape", shape}, {"dtype", DType::Bool}, {"stream", 0}, {"p", kept}};
  const VARP keeps = applyWithKey(Op::RandomUniform, {}, mask, inputs.back())[0];
  return {where(keeps, x * (kept > 0 ? 1 / kept : 0), 0)};
}

Gradients dropoutGradient(const Expr& node, const VARP& dy) {
  if (!isRandom(Op::Dropout, node.attributes())) return {dy};
  return applyWithKey(Op::Dropout, {dy}, node.attributes(), node.inputs().back());
}

}  // namespace

VARP randomUniform(const Shape& shape, double low, double high, DType dtype) {
  return toInterval(draw(Op::RandomUniform, shape, dtype), low, high, dtype);
}

VARP randomUniformLike(const VARP& x, double low, double high) {
  return toInterval(drawLike(Op::RandomUniform, x), low, high, x.dtype());
}

VARP randomNormal(const Shape& shape, double mean, double deviation, DType dtype) {
  return toMoments(draw(Op::RandomNormal, shape, dtype), mean, deviation, dtype);
}

VARP randomNormalLike(const VARP& x, double mean, double deviation) {
  return toMoments(drawLike(Op::RandomNormal, x), mean, deviation, x.dtype());
}

VARP randomIntegers(const Shape& shape, int64_t low, int64_t high, DType dtype) {
  if (low >= high) fail("randomIntegers: there is no integer in [", low, ", ", high, ")");
  for (const int64_t end : {low, high - 1}) {
    if (Tensor::scalar(end, dtype).item<int64_t>() != end)
      fail("randomIntegers: ", dtype, " cannot hold ", end);
  }
  const uint64_t count = static_cast<uint64_t>(high) - static_cast<uint64_t>(low);
  const VARP offset = remainder(draw(Op::RandomUniform, shape, DType::UInt64), scalar(count, DType::UInt64));
  return cast(cast(offset, DType::Int64) + low, dtype);
}

VARP randomPermutation(int64_t count) { return apply(Op::RandomPermutation, {}, {{"count", count}}); }

VARP bernoulli(const VARP& probabilities) {
  requireReal("bernoulli", probabilities.dtype());
  return cast(drawLike(Op::RandomUniform, probabilities) < widen(probabilities), probabilities.dtype());
}

VARP dropout(const VARP& x, double p, bool training) { return dropAlong(x, p, training, rankOf(x)); }

VARP channelDropout(const VARP& x, double p, bool training) { return dropAlong(x, p, training, 2); }

VARP sampleDropout(const VARP& x, double p, bool training) { return dropAlong(x, p, training, 1); }

RuleRows randomRules() {
  return {{Op::RandomUniform, zeroGradient},
          {Op::RandomNormal, zeroGradient, decomposeNormal},
          {Op::Dropout, dropoutGradient, decomposeDropout}};
}

}  // namespace lz
