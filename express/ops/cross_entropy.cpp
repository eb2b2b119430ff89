// Cross-entropy and negative log-likelihood. The loss and its gradient share one exponential of the scores.
#include "express/ops/array_rules.hpp"
#include "lazulite/grad.hpp"
#include "lazulite/ops/creation.hpp"
#include "lazulite/ops/indexing.hpp"
#include "lazulite/ops/losses.hpp"
#include "lazulite/ops/reduction.hpp"
#include "lazulite/ops/reshape.hpp"

namespace lz {
namespace {

/// A sample's loss is -sum(share * logProbability) over the classes, where a class's share is the target's,
/// smoothed and weighted. Labels have their share apart from `spread_`, so that they cost one element each.
/// Everything per sample keeps a class axis of size 1.
class CrossEntropy {
 public:
  CrossEntropy(const VARPS& inputs, const Attributes& attributes)
      : scores_(widen(inputs[0])),
        classAxis_(scores_.rank() == 1 ? 0 : 1),
        classes_(scores_.size(classAxis_)),
        smoothing_(attributes.real("smoothing")),
        reduction_(static_cast<Reduction>(attributes.integer("reduction"))),
        isNormalized_(attributes.flag("normalized")) {
    Shape perClass(scores_.rank() - classAxis_, 1);
    perClass[0] = classes_;
    if (inputs.size() > 2) weight_ = reshape(widen(inputs[2]), perClass);
    const double evenShare = smoothing_ / static_cast<double>(classes_);
    if (isFloating(inputs[1].dtype())) {
      spread_ =
          weighted(smoothing_ == 0 ? widen(inputs[1]) : widen(inputs[1]) * (1 - smoothing_) + evenShare);
    } else {
      if (smoothing_ > 0) spread_ = weighted(full(perClass, evenShare, scores_.dtype()));
      takeLabels(inputs[1], attributes.integer("ignore"));
    }
    if (isNormalized_) return;
    peak_ = amax(stopGradient(scores_), {classAxis_}, true);
    powers_ = exp(scores_ - peak_);
    total_ = sumOverClasses(powers_);
  }

  VARP loss() const {
    VARP loss = spread_ ? -sumOverClasses(spread_ * logProbability(scores_)) : VARP();
    if (labels_) {
      const VARP picked = labelShare_ * logProbability(labelScores_);
      loss = where(counts_, loss ? loss - picked : -picked, 0);
    }
    if (reduction_ == Reduction::None) return squeeze(loss, {classAxis_});
    return reduction_ == Reduction::Sum ? sum(loss) : sum(loss) / sampleCount();
  }

  Gradients gradients(const VARP& dy) const {
    VARP scale = reduction_ == Reduction::None  ? unsqueeze(dy, {classAxis_})
                 : reduction_ == Reduction::Sum ? dy
                                                : dy / sampleCount();
    if (labels_) scale = where(counts_, scale, 0);
    VARP allShares = spread_ ? sumOverClasses(spread_) : labelShare_;
    if (spread_ && labels_) allShares = allShares + labelShare_;

    VARP dScores = isNormalized_ ? zerosLike(scores_) : powers_ * (scale * allShares / total_);
    if (spread_) dScores = dScores - spread_ * scale;
    if (labels_)
      return {scatter(dScores, classAxis_, labels_, -(scale * labelShare_), ScatterReduction::Sum)};
    return {dScores, weighted(logProbability(scores_)) * (scale * (smoothing_ - 1))};
  }

 private:
  void takeLabels(const VARP& given, int64_t ignored) {
    const VARP checked =
        unsqueeze(apply(Op::CheckIndex, {given}, {{"size", classes_}, {"ignore", ignored}}), {classAxis_});
    counts_ = notEqual(checked, ignored);
    labels_ = where(counts_, checked, 0);
    // Before the exponentials, which can then take the scores' memory, and pass it on to the gradient.
    labelScores_ = gather(scores_, classAxis_, labels_);
    labelWeight_ =
        weight_ ? where(counts_, take(flatten(weight_), labels_), 0) : cast(counts_, scores_.dtype());
    labelShare_ = smoothing_ == 0 ? labelWeight_ : labelWeight_ * (1 - smoothing_);
  }

  VARP weighted(const VARP& perClass) const { return weight_ ? perClass * weight_ : perClass; }
  VARP sumOverClasses(const VARP& x) const { return sum(x, {classAxis_ - scores_.rank()}, true); }
  VARP logProbability(const VARP& score) const { return isNormalized_ ? score : score - peak_ - log(total_); }
  VARP sampleCount() const {
    return labels_ ? sum(labelWeight_)
                   : scalar(scores_.count() / std::max<int64_t>(classes_, 1), scores_.dtype());
  }

  VARP scores_;
  int64_t classAxis_;
  int64_t classes_;
  double smoothing_;
  Reduction reduction_;
  bool isNormalized_;
  VARP weight_;
  VARP spread_;
  /// Empty for a target of probabilities. `counts_` is false for an ignored label.
  VARP labels_, counts_, labelScores_, labelWeight_, labelShare_;
  /// The parts of the softmax.
  VARP peak_, powers_, total_;
};

VARPS decomposeCrossEntropy(const VARPS& inputs, const Attributes& attributes) {
  return {cast(CrossEntropy(inputs, attributes).loss(), inputs[0].dtype())};
}

Gradients crossEntropyGradient(const Expr& node, const VARP& dy) {
  return CrossEntropy(node.inputs(), node.attributes()).gradients(widen(dy));
}

VARP classLoss(const VARP& scores, const VARP& target, const CrossEntropyOptions& options, bool normalized) {
  VARPS operands{scores, isFloating(target.dtype()) ? cast(target, scores.dtype()) : asIndices(target)};
  if (options.weight) operands.push_back(cast(stopGradient(options.weight), scores.dtype()));
  return apply(Op::CrossEntropy, operands,
               {{"ignore", options.ignoreIndex},
                {"reduction", options.reduction},
                {"smoothing", options.labelSmoothing},
                {"normalized", normalized}});
}

}  // namespace

VARP crossEntropy(const VARP& logits, const VARP& target, const CrossEntropyOptions& options) {
  return classLoss(logits, target, options, false);
}

VARP nllLoss(const VARP& logProbabilities, const VARP& target, const CrossEntropyOptions& options) {
  return classLoss(logProbabilities, target, options, true);
}

RuleRows crossEntropyRules() { return {{Op::CrossEntropy, crossEntropyGradient, decomposeCrossEntropy}}; }

}  // namespace lz
