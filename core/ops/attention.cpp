// Shape rules of attention and of rotary embeddings.
#include <cmath>

#include "core/message.hpp"
#include "core/ops/fused_attention.hpp"
#include "core/ops/network.hpp"
#include "core/shape_math.hpp"

namespace lz {
namespace {

Shape leadingAxes(const Type& type) { return {type.shape.begin(), type.shape.end() - 2}; }

bool broadcastsTo(const Shape& shape, const Shape& target) {
  if (shape.size() > target.size()) return false;
  for (int64_t i = 1; i <= std::ssize(shape); ++i) {
    if (shape.end()[-i] != 1 && !mayEqual(shape.end()[-i], target.end()[-i])) return false;
  }
  return true;
}

Type attendedType(const Signature& in, const Type* mask) {
  requireWideFloat(in[0], "the query");
  requireSameDType(in[0], in[1]);
  requireSameDType(in[0], in[2]);
  const Shape& query = in[0].shape;
  const Shape& key = in[1].shape;
  const Shape& value = in[2].shape;
  if (query.size() < 2 || key.size() < 2 || value.size() < 2 || !mayEqual(query.back(), key.back()) ||
      !mayEqual(key.end()[-2], value.end()[-2])) {
    fail<ShapeError>("the query ", query, ", key ", key, " and value ", value,
                     " must be [..., queries, size], [..., keys, size] and [..., keys, value size]");
  }
  Shape shared = broadcastShapes(leadingAxes(in[1]), leadingAxes(in[2]));
  if (!shared.empty() && query.size() > 2 && query.end()[-3] != 1) {
    const int64_t heads = query.end()[-3];
    if (!mayEqual(heads, shared.back()) && (shared.back() == 0 || heads % shared.back() != 0)) {
      fail<ShapeError>("the ", heads, " query heads are not a multiple of the ", shared.back(), " key heads");
    }
    shared.back() = heads == kFree && shared.back() > 1 ? kFree : 1;
  }
  Shape shape = broadcastShapes(leadingAxes(in[0]), shared);
  shape.insert(shape.end(), {query.end()[-2], key.end()[-2]});
  if (mask) {
    if (mask->dtype != DType::Bool && mask->dtype != in[0].dtype) {
      fail<TypeError>("the mask must be bool or floating-point, but is ", mask->dtype);
    }
    if (!broadcastsTo(mask->shape, shape)) {
      fail<ShapeError>("the mask (shape ", mask->shape, ") does not broadcast to the scores (shape ", shape,
                       ")");
    }
  }
  if (in.attributes.has("scale") && !std::isfinite(in.attributes.real("scale")))
    fail("the scale must be finite");
  shape.back() = value.back();
  return {in[0].dtype, std::move(shape)};
}

void checkDropout(const Attributes& attributes) {
  const double dropout = attributes.real("dropout");
  if (std::isnan(dropout) || dropout < 0 || dropout > 1) {
    fail("the dropout probability must lie between 0 and 1, but is ", dropout);
  }
}

// (query, key, value, [mask])
Types attentionTypes(const Signature& in) {
  checkDropout(in.attributes);
  return {attendedType(in, in.size() > 3 ? &in[3] : nullptr)};
}

bool dropsWeights(const Attributes& attributes) {
  return attributes.flag("training") && attributes.real("dropout") > 0;
}

// The kernels take float32, nothing empty, no broadcast operand but the mask, and a mask that is added.
Type fusedType(const Signature& in, const Type* mask) {
  Type result = attendedType(in, mask);
  in.attributes.real("scale");
  if (in.attributes.flag("training")) checkDropout(in.attributes);
  for (const char* name :
       {FusedAttention::kHeadsInside, FusedAttention::kFirstQuery, FusedAttention::kAllQueries,
        FusedAttention::kLiveQueries, FusedAttention::kLiveKeys}) {
    if (in.attributes.has(name)) fail("only a plan may have the attribute \"", name, "\"");
  }
  requireType(in[0], {DType::Float32, in[0].shape}, "the query");
  Shape shared = leadingAxes(result);
  if (!shared.empty() && in[1].rank() > 2) shared.back() = in[1].shape.end()[-3];
  const Type leading{DType::Float32, shared};
  const bool dense =
      Type{DType::Float32, leadingAxes(result)}.accepts({DType::Float32, leadingAxes(in[0])}) &&
      leading.accepts({DType::Float32, leadingAxes(in[1])}) &&
      leading.accepts({DType::Float32, leadingAxes(in[2])});
  const bool added = !mask || (mask->dtype == DType::Float32 && mask->rank() >= 2 &&
                               mayEqual(mask->shape.back(), in[1].shape.end()[-2]));
  if (!dense || !added || in[0].count() == 0 || in[2].count() == 0) {
    fail<ShapeError>("the operands are not in the form that the fused kernel takes");
  }
  return result;
}

Types fusedAttentionTypes(const Signature& in) { return {fusedType(in, in.size() > 3 ? &in[3] : nullptr)}; }

// (query, key, value, dy, [mask])
Types attentionGradientTypes(const Signature& in) {
  requireType(in[3], fusedType(in, in.size() > 4 ? &in[4] : nullptr), "the gradient");
  return {in[0], in[1], in[2]};
}

// (x, cos, sin)
Types rotaryTypes(const Signature& in) {
  requireWideFloat(in[0], "the input");
  requireSameDType(in[0], in[1]);
  requireType(in[2], in[1], "the sines");
  Shape pairs = in[0].shape;
  const Shape& angles = in[1].shape;
  const bool fits =
      !pairs.empty() && !angles.empty() && (pairs.back() == kFree || 2 * angles.back() <= pairs.back());
  if (fits) pairs.back() = angles.back();
  if (!fits || !broadcastsTo(angles, pairs)) {
    fail<ShapeError>("the cosines (shape ", angles, ") must broadcast to the input (shape ", in[0].shape,
                     "), with one for each pair of features");
  }
  return {in[0]};
}

}  // namespace

OpRows attentionOps() {
  return {
      {Op::Attention, "attention", OpClass::Composite, 3, 4, attentionTypes, {}, dropsWeights},
      {Op::FusedAttention, "fused_attention", OpClass::Kernel, 3, 4, fusedAttentionTypes, {}, dropsWeights},
      {Op::AttentionGradient,
       "attention_gradient",
       OpClass::Kernel,
       4,
       5,
       attentionGradientTypes,
       {},
       dropsWeights},
      {Op::Rotary, "rotary", OpClass::Composite, 3, 3, rotaryTypes},
  };
}

}  // namespace lz
