// Attention: one kernel each way in float32, and otherwise matmuls around a softmax.
#include "lazulite/ops/attention.hpp"

#include <cmath>
#include <limits>

#include "core/ops/fused_attention.hpp"
#include "core/shape_math.hpp"
#include "express/ops/network.hpp"
#include "lazulite/grad.hpp"
#include "lazulite/ops/creation.hpp"
#include "lazulite/ops/elementwise.hpp"
#include "lazulite/ops/linalg.hpp"
#include "lazulite/ops/reduction.hpp"
#include "lazulite/ops/reshape.hpp"

namespace lz {
namespace {

constexpr double kNever = -std::numeric_limits<double>::infinity();

Shape leadingAxes(const VARP& x) {
  Shape shape = x.shape();
  shape.resize(shape.size() - 2);
  return shape;
}

VARP expanded(const VARP& x, Shape leading) {
  leading.insert(leading.end(), {x.size(-2), x.size(-1)});
  return leading == x.shape() ? x : expand(x, leading);
}

// The operands in the fused kernels' form, and the same arithmetic from other ops.
struct Attention {
  VARP query;
  VARP key;
  VARP value;
  VARP mask;
  double scale;
  bool causal;
  double dropout = 0;
  /// Empty without dropout.
  VARP randomKey = {};

  // Each key head's query heads as one matrix.
  VARP grouped(const VARP& x) const {
    if (x.rank() == 2 || x.size(-3) == key.size(-3)) return x;
    Shape shape = leadingAxes(key);
    shape.insert(shape.end(), {x.size(-3) / key.size(-3) * x.size(-2), x.size(-1)});
    return reshape(x, shape);
  }

  VARP ungrouped(const VARP& x) const {
    Shape shape = query.shape();
    shape.back() = x.size(-1);
    return shape == x.shape() ? x : reshape(x, shape);
  }

  VARP weights() const {
    VARP scores = ungrouped(matmul(grouped(query), transpose(key))) * scale;
    if (scores.count() == 0) return scores;
    if (mask) scores = scores + mask;
    if (causal)
      scores = where(arange(key.size(-2)) <= unsqueeze(arange(query.size(-2)), {1}), scores, kNever);
    if (!mask) return softmax(scores);
    const VARP top = stopGradient(amax(scores, {-1}, true));
    const VARP blind = equal(top, kNever);
    const VARP powers = exp(scores - where(blind, 0, top));
    return powers / where(blind, 1, sum(powers, {-1}, true));
  }

  VARP dropped(const VARP& x) const {
    if (!randomKey) return x;
    return applyWithKey(Op::Dropout, {x}, {{"p", dropout}, {"training", true}, {"mask_rank", x.rank()}},
                        randomKey)[0];
  }

  VARP result() const { return ungrouped(matmul(grouped(dropped(weights())), value)); }

  VARP scoreGradient(const VARP& weights, const VARP& dy) const {
    const VARP dWeights = dropped(ungrouped(matmul(grouped(dy), transpose(value))));
    return weights * (dWeights - sum(weights * dWeights, {-1}, true));
  }
};

Attention fusedOperands(Op op, const VARPS& inputs, const Attributes& attributes) {
  const FusedAttention form(op, attributes, inputs.size());
  return {inputs[0],
          inputs[1],
          inputs[2],
          form.hasMask ? inputs[form.mask] : VARP(),
          attributes.real("scale"),
          attributes.flag("causal"),
          form.drops ? attributes.real("dropout") : 0,
          form.drops ? inputs.back() : VARP()};
}

Attention withoutBroadcasts(const VARPS& inputs, bool hasMask, const Attributes& attributes) {
  Shape keyAxes = broadcastShapes(leadingAxes(inputs[1]), leadingAxes(inputs[2]));
  const int64_t keyHeads = keyAxes.empty() ? 1 : keyAxes.back();
  if (!keyAxes.empty() && inputs[0].rank() > 2 && inputs[0].size(-3) != 1) keyAxes.back() = 1;
  const Shape queryAxes = broadcastShapes(leadingAxes(inputs[0]), keyAxes);
  keyAxes = queryAxes;
  if (!keyAxes.empty()) keyAxes.back() = keyHeads;

  VARP mask = hasMask ? inputs[3] : VARP();
  if (mask && mask.dtype() == DType::Bool) mask = where(mask, scalar(0, inputs[0].dtype()), kNever);
  if (mask && (mask.rank() < 2 || mask.size(-1) != inputs[1].size(-2))) {
    mask = expand(mask, broadcastShapes(mask.shape(), {1, inputs[1].size(-2)}));
  }
  const double size = static_cast<double>(std::max<int64_t>(1, inputs[0].size(-1)));
  return {expanded(inputs[0], queryAxes),
          expanded(inputs[1], keyAxes),
          expanded(inputs[2], keyAxes),
          mask,
          attributes.has("scale") ? attributes.real("scale") : 1 / std::sqrt(size),
          attributes.flag("causal")};
}

VARPS decomposeAttention(const VARPS& inputs, const Attributes& attributes) {
  const bool drops = isRandom(Op::Attention, attributes);
  Attention a = withoutBroadcasts(inputs, inputs.size() > (drops ? 4 : 3), attributes);
  if (drops) {
    a.dropout = attributes.real("dropout");
    a.randomKey = inputs.back();
  }
  if (a.query.dtype() != DType::Float32 || a.query.count() == 0 || a.value.count() == 0) return {a.result()};
  VARPS operands = {a.query, a.key, a.value};
  if (a.mask) operands.push_back(a.mask);
  const Attributes fused{
      {"scale", a.scale}, {"causal", a.causal}, {"dropout", a.dropout}, {"training", drops}};
  return applyWithKey(Op::FusedAttention, operands, fused, a.randomKey);
}

VARPS decomposeFused(const VARPS& inputs, const Attributes& attributes) {
  return {fusedOperands(Op::FusedAttention, inputs, attributes).result()};
}

Gradients fusedGradient(const Expr& node, const VARP& dy) {
  const Attention a = fusedOperands(Op::FusedAttention, node.inputs(), node.attributes());
  VARPS operands = {a.query, a.key, a.value, dy};
  if (a.mask) operands.push_back(a.mask);
  Gradients gradients = applyWithKey(Op::AttentionGradient, operands, node.attributes(), a.randomKey);
  // Few masks are trained, so the kernel leaves this one out.
  if (a.mask) gradients.push_back(a.scoreGradient(a.weights(), dy));
  return gradients;
}

VARPS decomposeAttentionGradient(const VARPS& inputs, const Attributes& attributes) {
  const Attention a = fusedOperands(Op::AttentionGradient, inputs, attributes);
  const VARP& dy = inputs[3];
  const VARP weights = a.weights();
  const VARP dScores = a.grouped(a.scoreGradient(weights, dy) * a.scale);
  return {a.ungrouped(matmul(dScores, a.key)), matmul(transpose(dScores), a.grouped(a.query)),
          matmul(transpose(a.grouped(a.dropped(weights))), a.grouped(dy))};
}

}  // namespace

VARP attention(const VARP& query, const VARP& key, const VARP& value, const AttentionOptions& options) {
  const DType dtype = promote(query.dtype(), promote(key.dtype(), value.dtype()));
  const DType wide = widened(dtype);
  VARPS operands = {cast(query, wide), cast(key, wide), cast(value, wide)};
  if (options.mask)
    operands.push_back(isFloating(options.mask.dtype()) ? cast(options.mask, wide) : options.mask);
  std::vector<Attribute> attributes = {
      {"causal", options.causal}, {"dropout", options.dropout}, {"training", options.training}};
  if (options.scale) attributes.emplace_back("scale", *options.scale);
  return cast(apply(Op::Attention, operands, Attributes(std::move(attributes))), dtype);
}

RuleRows attentionRules() {
  return {
      {Op::Attention, nullptr, decomposeAttention},
      {Op::FusedAttention, fusedGradient, decomposeFused},
      {Op::AttentionGradient, nullptr, decomposeAttentionGradient},
  };
}

}  // namespace lz
