// Shape rules of the random ops.
#include "core/message.hpp"
#include "core/ops/array_rows.hpp"
#include "core/shape_math.hpp"

namespace lz {
namespace {

bool always(const Attributes& /*attributes*/) { return true; }

void requireProbability(const Attributes& attributes) {
  const double p = attributes.real("p");
  const bool isProbability = p >= 0 && p <= 1;
  if (!isProbability) fail("the probability must be from 0 to 1, not ", p);
}

Type requestedType(const Attributes& attributes) {
  Type type{attributes.dtype("dtype"), attributes.ints("shape")};
  for (int64_t& size : type.shape) {
    if (size < 0 && size != kUnknown) fail<ShapeError>("a dimension cannot be ", size);
    if (size == kUnknown) size = kFree;
  }
  return type;
}

/// Reals in [0, 1), all 64 bits of an integer, or bools that are true with the probability "p".
/// Draws with one key and different values of "stream" are independent.
Types uniformRule(const Signature& in) {
  const Type type = requestedType(in.attributes);
  type.dtype == DType::Bool ? requireProbability(in.attributes) : requireWidened(type, "the result");
  in.attributes.integer("stream");
  return {type};
}

Types normalRule(const Signature& in) {
  const Type type = requestedType(in.attributes);
  requireFloating(type, "the result");
  requireWidened(type, "the result");
  return {type};
}

Types permutationRule(const Signature& in) {
  const int64_t count = in.attributes.integer("count");
  if (count == kUnknown) return {{DType::Int64, {kFree}}};
  if (count < 0) fail<ShapeError>("the count cannot be ", count);
  return {{DType::Int64, {count}}};
}

/// Only the first "mask_rank" axes get choices of their own.
Types dropoutRule(const Signature& in) {
  requireFloating(in[0], "the input");
  requireProbability(in.attributes);
  const int64_t maskRank = in.attributes.integer("mask_rank");
  if (maskRank < 0 || maskRank > in[0].rank()) {
    fail<ShapeError>("the input needs at least ", maskRank, " axes, but has shape ", in[0].shape);
  }
  return {in[0]};
}

bool dropsAnything(const Attributes& attributes) {
  return attributes.flag("training") && attributes.real("p") > 0;
}

}  // namespace

OpRows randomOps() {
  using enum OpClass;
  return {
      {Op::RandomUniform, "randomUniform", Kernel, 0, 0, uniformRule, {}, always},
      {Op::RandomNormal, "randomNormal", Composite, 0, 0, normalRule, {}, always},
      {Op::RandomPermutation, "randomPermutation", Kernel, 0, 0, permutationRule, {}, always},
      {Op::Dropout, "dropout", Composite, 1, 1, dropoutRule, {}, dropsAnything},
  };
}

}  // namespace lz
