#include "express/ops/narrow.hpp"

#include <cmath>
#include <numeric>

#include "core/message.hpp"
#include "core/ops/narrow.hpp"
#include "express/apply.hpp"
#include "lazulite/grad.hpp"
#include "lazulite/ops/elementwise.hpp"
#include "lazulite/ops/movement.hpp"
#include "lazulite/ops/reduction.hpp"
#include "lazulite/ops/reshape.hpp"

namespace lz {
namespace {

/// The largest part of `wanted` that divides a row. Scales for tiny groups would outweigh the codes.
int64_t fittingGroupSize(int64_t columns, std::optional<int64_t> wanted) {
  constexpr int64_t kLeast = 8;
  const int64_t size = std::gcd(columns, wanted.value_or(columns));
  return size < std::min(kLeast, wanted.value_or(columns)) ? columns : size;
}

/// For formats that have no such op.
VARPS decomposeUnpack(const VARPS& inputs, const Attributes& attributes) {
  VARP weights = cast(inputs[0], DType::Float32);
  const Shape shape = declaredType(apply(Op::UnpackWeight, inputs)).shape;
  if (inputs[0].dtype() == DType::UInt8) {
    const VARP high = floor(weights / 16);
    weights = stack({weights - high * 16, high}, -1) - kNibbleOffset;
  }
  if (inputs.size() > 1) {
    Shape grouped = declaredType(inputs[1]).shape;
    grouped.push_back(elementCount(shape) / std::max<int64_t>(1, elementCount(grouped)));
    weights = reshape(reshape(weights, grouped) * unsqueeze(inputs[1], {-1}), shape);
  }
  return {attributes.flag("transposed") ? transpose(weights, 0, 1) : weights};
}

}  // namespace

NarrowWeight packWeight(const Tensor& tensor, bool transposed, WeightFormat format,
                        std::optional<int64_t> groupSize, bool byRows) {
  const NoGrad noGrad;
  const auto weights = [&] {
    const VARP wide = cast(literal(tensor), DType::Float32);
    return transposed ? transpose(wide, 0, 1) : wide;
  };
  if (format == WeightFormat::BFloat16 || format == WeightFormat::Float16) {
    return {
        buffer(cast(weights(), format == WeightFormat::BFloat16 ? DType::BFloat16 : DType::Float16).read())};
  }
  Shape shape = tensor.shape();
  if (transposed) std::swap(shape[0], shape[1]);
  const int64_t rows = byRows ? tensor.count() / shape.back() : shape[0];
  const int64_t columns = tensor.count() / rows;
  const bool nibbles = format == WeightFormat::Int4 && columns % 2 == 0 && shape[1] % 2 == 0;
  shape[1] /= nibbles ? 2 : 1;
  const int64_t size = fittingGroupSize(columns, groupSize);
  const auto groups = [&] { return reshape(weights(), {rows, columns / size, size}); };

  const VARP most = amax(groups(), {2}, true);
  const VARP least = amin(groups(), {2}, true);
  // Of sixteen levels none can be spared, so the weight furthest from zero becomes -8, whatever its sign.
  const Tensor scales =
      (nibbles ? where(most > -least, most, least) / -kNibbleOffset : maximum(most, -least) / 127).read();
  if (!std::ranges::all_of(scales.values<float>(), [](float scale) { return std::isfinite(scale); })) {
    fail("it holds a NaN or an infinity");
  }
  VARP codes = round(groups() / where(equal(literal(scales), 0), 1, literal(scales)));
  if (nibbles) {
    codes = reshape(clip(codes + kNibbleOffset, 0, 15), {rows, columns / 2, 2});
    codes = cast(select(codes, 2, 0) + select(codes, 2, 1) * 16, DType::UInt8);
  } else {
    codes = cast(codes, DType::Int8);
  }
  return {buffer(codes.read().reshaped(shape)), buffer(scales.reshaped({rows, columns / size}))};
}

VARP unpackWeight(const NarrowWeight& weight, bool transposed) {
  return apply(Op::UnpackWeight, weight.scales ? VARPS{weight.codes, weight.scales} : VARPS{weight.codes},
               transposed ? Attributes{{"transposed", true}} : Attributes());
}

RuleRows narrowRules() { return {{Op::UnpackWeight, zeroGradient, decomposeUnpack}}; }

}  // namespace lz
