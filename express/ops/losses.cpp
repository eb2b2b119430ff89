// The losses that compare two variables element by element or row by row, and CTC.
#include "lazulite/ops/losses.hpp"

#include "core/message.hpp"
#include "core/ops/array_rows.hpp"
#include "express/ops/array_rules.hpp"
#include "lazulite/grad.hpp"
#include "lazulite/ops/activation.hpp"
#include "lazulite/ops/reduction.hpp"
#include "lazulite/ops/reshape.hpp"

namespace lz {
namespace {

VARP reduced(const VARP& losses, Reduction reduction) {
  if (reduction == Reduction::None) return losses;
  return reduction == Reduction::Sum ? sum(losses) : mean(losses);
}

void requireSameShape(std::string_view op, const VARP& x, const VARP& target) {
  const Shape& shape = declaredType(x).shape;
  if (!mayEqual(shape, declaredType(target).shape)) {
    fail<ShapeError>(op, ": the input has shape ", shape, " but the target ", declaredType(target).shape,
                     "; reshape or expand one of them");
  }
}

VARP errorOf(std::string_view op, const VARP& x, const VARP& target) {
  requireSameShape(op, x, target);
  return x - target;
}

/// Quadratic up to `delta` and linear from there, with one slope where they meet.
VARP huber(const VARP& error, double delta) {
  const VARP inner = hardtanh(error, -delta, delta);
  return inner * (error - inner * 0.5);
}

/// The logarithm of a probability, at least -100. Its slope stays finite at 0, and still points inward.
VARP boundedLog(const VARP& probability) {
  constexpr double kSmallest = 1e-12;
  const VARP fixed = stopGradient(probability);
  const VARP isRegular = fixed >= kSmallest;
  const VARP logarithm = log(where(isRegular, probability, fixed));
  return where(isRegular, logarithm,
               clip(stopGradient(logarithm), -100, {}) + (probability - fixed) * (1 / kSmallest));
}

/// Reading it checks `p`, so a step that adds it to its loss fails before it writes. NaN is left to that
/// loss.
VARP zeroIfProbabilities(const VARP& p) {
  static const Attributes kOnlyZero{
      {"size", 1},
      {"complaint", std::string("binaryCrossEntropy: a probability lies outside [0, 1]; for logits, use "
                                "binaryCrossEntropyWithLogits")}};
  return cast(apply(Op::CheckIndex, {cast(any(logicalOr(p < 0, p > 1)), DType::Int64)}, kOnlyZero),
              p.dtype());
}

Gradients ctcGradient(const Expr& node, const VARPS& dys) {
  if (dys[1]) fail("ctcLoss: its gradient cannot be differentiated again");
  return {node.output(1) * unsqueeze(dys[0], {1})};
}

}  // namespace

VARP binaryCrossEntropy(const VARP& probabilities, const VARP& target, const VARP& weight,
                        Reduction reduction) {
  requireSameShape("binaryCrossEntropy", probabilities, target);
  const VARP p = widen(probabilities);
  const VARP t = cast(target, p.dtype());
  const VARP losses = (t - 1) * boundedLog(1 - p) - t * boundedLog(p) + zeroIfProbabilities(p);
  return cast(reduced(weight ? losses * weight : losses, reduction), probabilities.dtype());
}

VARP binaryCrossEntropyWithLogits(const VARP& logits, const VARP& target, const VARP& weight,
                                  Reduction reduction, const VARP& positiveWeight) {
  requireSameShape("binaryCrossEntropyWithLogits", logits, target);
  const VARP t = cast(target, logits.dtype());
  const VARP logPositive = logSigmoid(logits);
  const VARP losses =
      (1 - t) * logits - (positiveWeight ? logPositive * ((positiveWeight - 1) * t + 1) : logPositive);
  return reduced(weight ? losses * weight : losses, reduction);
}

VARP mseLoss(const VARP& x, const VARP& target, Reduction reduction) {
  return reduced(square(errorOf("mseLoss", x, target)), reduction);
}

VARP l1Loss(const VARP& x, const VARP& target, Reduction reduction) {
  return reduced(abs(errorOf("l1Loss", x, target)), reduction);
}

VARP huberLoss(const VARP& x, const VARP& target, Reduction reduction, double delta) {
  if (delta <= 0) fail("huberLoss: delta must be positive, not ", delta);
  return reduced(huber(errorOf("huberLoss", x, target), delta), reduction);
}

VARP smoothL1Loss(const VARP& x, const VARP& target, Reduction reduction, double beta) {
  if (beta < 0) fail("smoothL1Loss: beta cannot be negative, but is ", beta);
  const VARP error = errorOf("smoothL1Loss", x, target);
  return beta == 0 ? reduced(abs(error), reduction) : reduced(huber(error, beta), reduction) * (1 / beta);
}

VARP klDivergence(const VARP& logProbabilities, const VARP& target, const KlDivergenceOptions& options) {
  requireSameShape("klDivergence", logProbabilities, target);
  const VARP share = options.logTarget ? exp(target) : target;
  const VARP logShare = options.logTarget ? target : log(where(equal(target, 0), 1, target));
  VARP losses = share * (logShare - logProbabilities);
  if (options.perSample && rankOf(losses) > 1) losses = sum(flatten(losses, 1), {1});
  return reduced(losses, options.reduction);
}

VARP cosineSimilarity(const VARP& a, const VARP& b, int64_t axis, double epsilon) {
  // A norm counts an element as often as the product broadcasts it.
  const bool isAligned = declaredType(a).shape == declaredType(b).shape;
  const VARP first = isAligned ? a : expandTo(a, shapeOf(b));
  const VARP second = isAligned ? b : expandTo(b, shapeOf(a));
  const auto norm = [&](const VARP& x) {
    return sqrt(clip(sum(square(widen(x)), {axis}), epsilon * epsilon, {}));
  };
  return cast(sum(widen(first) * widen(second), {axis}) / (norm(first) * norm(second)),
              promote(a.dtype(), b.dtype()));
}

VARP cosineEmbeddingLoss(const VARP& a, const VARP& b, const VARP& target, double margin,
                         Reduction reduction) {
  const VARP cosine = cosineSimilarity(a, b, -1, 1e-6);
  if (declaredType(target).count() != 1) requireSameShape("cosineEmbeddingLoss", cosine, target);
  return reduced(where(target > 0, 1 - cosine, relu(cosine - margin)), reduction);
}

VARP ctcLoss(const VARP& logProbabilities, const VARP& targets, const VARP& inputLengths,
             const VARP& targetLengths, const CtcOptions& options) {
  VARP losses =
      apply(Op::Ctc,
            {widen(logProbabilities), asIndices(targets), asIndices(inputLengths), asIndices(targetLengths)},
            {{"blank", options.blank}, {"zero_infinity", options.zeroInfinity}});
  if (options.reduction == Reduction::Mean) losses = losses / maximum(targetLengths, 1);
  return cast(reduced(losses, options.reduction), logProbabilities.dtype());
}

RuleRows lossRules() { return {{.op = Op::Ctc, .gradientOfAll = ctcGradient}}; }

}  // namespace lz
