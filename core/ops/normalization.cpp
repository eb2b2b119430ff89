// Normalisations.
#include "core/message.hpp"
#include "core/ops/families.hpp"
#include "core/shape_math.hpp"

namespace lz {
namespace {

void requireChannels(const Type& input) {
  requireFloating(input, "the input");
  if (input.rank() < 2) fail<ShapeError>("the input must be [batch, channels, ...] but is ", input.shape);
}

/// Operands: input, running mean, running variance, weight, bias. Outputs: the result, and the next running
/// mean and variance.
Types batchNormTypes(const Signature& in) {
  requireChannels(in[0]);
  for (size_t i = 1; i < in.size(); ++i) {
    requireFloating(in[i], "a weight or statistic");
    if (in[i].rank() != 1 || !mayEqual(in[i].shape[0], in[0].shape[1])) {
      fail<ShapeError>("the input has ", in[0].shape[1], " channels (shape ", in[0].shape,
                       ") but a weight or statistic has the shape ", in[i].shape);
    }
  }
  if (in.attributes.flag("training") && in[0].shape[0] == 1 && productOf(in[0].shape, 2, in[0].rank()) == 1) {
    fail<ShapeError>("training needs more than one value per channel, but the input is ", in[0].shape,
                     "; use a larger batch, or eval mode");
  }
  return {in[0], in[1], in[2]};
}

std::vector<Effect> batchNormEffects(const Attributes& attributes) {
  if (!attributes.flag("training")) return {};
  return {{1, 1}, {2, 2}};
}

/// Brings "axes" to unit variance and, if "center" is set, to zero mean.
Types standardizeTypes(const Signature& in) {
  requireFloating(in[0], "the input");
  normalizeAxes(in.attributes.ints("axes"), in[0].rank());
  return {in[0]};
}

Types groupNormTypes(const Signature& in) {
  requireChannels(in[0]);
  const int64_t groups = in.attributes.integer("groups");
  if (groups <= 0 || (in[0].shape[1] != kFree && in[0].shape[1] % groups != 0)) {
    fail<ShapeError>("the ", in[0].shape[1], " channels of ", in[0].shape, " do not form ", groups,
                     " groups");
  }
  return {in[0]};
}

}  // namespace

OpRows normalizationOps() {
  using enum OpClass;
  return {
      {Op::BatchNorm, "batchNorm", Composite, 5, 5, batchNormTypes, {}, nullptr, batchNormEffects},
      {Op::Standardize, "standardize", Composite, 1, 1, standardizeTypes},
      {Op::GroupNorm, "groupNorm", Composite, 1, 1, groupNormTypes},
  };
}

}  // namespace lz
