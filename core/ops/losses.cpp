// Shape rules of the activations and losses.
#include "lazulite/ops/losses.hpp"

#include "core/message.hpp"
#include "core/ops/activation_kind.hpp"
#include "core/ops/array_rows.hpp"
#include "core/shape_math.hpp"

namespace lz {
namespace {

Types activationRule(const Signature& in) {
  requireFloating(in[0], "the input");
  choiceOf(in.attributes, "kind", ActivationKind::Last);
  in.attributes.real("alpha");
  in.attributes.real("beta");
  return {in[0]};
}

/// Scores, labels or probabilities, and optional class weights. With the flag "normalized" the scores are
/// logarithms of probabilities already.
Types crossEntropyRule(const Signature& in) {
  const Type& scores = in[0];
  const Type& target = in[1];
  requireFloating(scores, "the input");
  if (scores.rank() == 0) fail<ShapeError>("the input needs a class axis, but is a scalar");
  const int classAxis = scores.rank() == 1 ? 0 : 1;
  Shape perSample = scores.shape;
  perSample.erase(perSample.begin() + classAxis);

  if (isFloating(target.dtype)) {
    requireSameDType(scores, target);
    if (!mayEqual(target.shape, scores.shape)) {
      fail<ShapeError>("a floating target holds probabilities and needs the input's shape ", scores.shape,
                       ", not ", target.shape, "; cast labels to int64");
    }
  } else {
    requireIndices(target, "the labels");
    if (!mayEqual(target.shape, perSample)) {
      fail<ShapeError>("an input of shape ", scores.shape, " needs labels of shape ", perSample, ", not ",
                       target.shape);
    }
  }
  if (in.size() > 2) {
    requireSameDType(scores, in[2]);
    if (!mayEqual(in[2].shape, {scores.shape[classAxis]})) {
      fail<ShapeError>("the weight has shape ", in[2].shape, " but the input (shape ", scores.shape,
                       ") needs one for each class");
    }
  }
  in.attributes.integer("ignore");
  const double smoothing = in.attributes.real("smoothing");
  const bool isFraction = smoothing >= 0 && smoothing <= 1;
  if (!isFraction) fail("the label smoothing must be from 0 to 1, not ", smoothing);
  const bool reduces = choiceOf(in.attributes, "reduction", Reduction::Sum) != Reduction::None;
  return {{scores.dtype, reduces ? Shape{} : perSample}};
}

/// Gives each sample's loss, and its gradient by the input.
Types ctcRule(const Signature& in) {
  const Type& input = in[0];
  requireFloating(input, "the input");
  requireWidened(input, "the input");
  if (input.rank() != 3) fail<ShapeError>("the input must be [T, N, C], not ", input.shape);
  const int64_t batch = input.shape[1];
  requireIndices(in[1], "the targets");
  if (in[1].rank() != 1 && !mayEqual(in[1].shape, {batch, kFree})) {
    fail<ShapeError>("the targets must be a vector or ", Shape{batch, kFree}, ", not ", in[1].shape);
  }
  for (const Type* lengths : in.inputs.subspan(2)) {
    requireIndices(*lengths, "the lengths");
    if (!mayEqual(lengths->shape, {batch})) {
      fail<ShapeError>("the lengths must have shape ", Shape{batch}, ", not ", lengths->shape);
    }
  }
  const int64_t blank = in.attributes.integer("blank");
  if (blank < 0 || (input.shape[2] != kFree && blank >= input.shape[2])) {
    fail<IndexError>("the blank ", blank, " is no class of an input of shape ", input.shape);
  }
  return {{input.dtype, {batch}}, input};
}

}  // namespace

OpRows lossOps() {
  using enum OpClass;
  return {
      {Op::Activation, "activation", Composite, 1, 1, activationRule},
      {Op::CrossEntropy, "crossEntropy", Composite, 2, 3, crossEntropyRule},
      {Op::Ctc, "ctcLoss", Kernel, 4, 4, ctcRule},
  };
}

}  // namespace lz
