// Rotary position embeddings.
#include <cmath>

#include "core/message.hpp"
#include "express/ops/network.hpp"
#include "lazulite/ops/attention.hpp"
#include "lazulite/ops/elementwise.hpp"
#include "lazulite/ops/movement.hpp"
#include "lazulite/ops/reshape.hpp"

namespace lz {
namespace {

// The first and the second feature of each pair.
std::pair<VARP, VARP> pairsOf(const VARP& x, int64_t count, bool interleaved) {
  if (interleaved) return {slice(x, -1, 0, 2 * count, 2), slice(x, -1, 1, 2 * count, 2)};
  return {slice(x, -1, 0, count), slice(x, -1, count, 2 * count)};
}

VARPS decomposeRotary(const VARPS& inputs, const Attributes& attributes) {
  const VARP& x = inputs[0];
  const VARP& cosines = inputs[1];
  const VARP& sines = inputs[2];
  const int64_t count = cosines.size(-1);
  const bool interleaved = attributes.flag("interleaved");
  const auto [first, second] = pairsOf(x, count, interleaved);
  VARPS parts = {first * cosines - second * sines, second * cosines + first * sines};
  if (interleaved) parts = {flatten(stack(parts, -1), -2)};
  if (2 * count < x.size(-1)) parts.push_back(slice(x, -1, 2 * count));
  return {concat(parts, -1)};
}

Gradients rotaryGradient(const Expr& node, const VARP& dy) {
  const bool interleaved = node.attributes().flag("interleaved");
  const int64_t count = node.input(1).size(-1);
  const auto [first, second] = pairsOf(node.input(0), count, interleaved);
  const auto [dFirst, dSecond] = pairsOf(dy, count, interleaved);
  return {rotary(dy, node.input(1), -node.input(2), interleaved), dFirst * first + dSecond * second,
          dSecond * first - dFirst * second};
}

}  // namespace

VARP rotary(const VARP& x, const VARP& cos, const VARP& sin, bool interleaved) {
  const DType wide = widened(x.dtype());
  return cast(
      apply(Op::Rotary, {cast(x, wide), cast(cos, wide), cast(sin, wide)}, {{"interleaved", interleaved}}),
      x.dtype());
}

VARP rotaryAngles(const VARP& positions, int64_t size, double base) {
  if (size < 0 || size % 2 != 0 || !std::isfinite(base) || base <= 0) {
    fail("rotaryAngles: the size must be even and the base positive, but they are ", size, " and ", base);
  }
  Tensor frequencies(DType::Float32, {size / 2});
  double exponent = 0;
  for (float& frequency : frequencies.mutableValues<float>()) {
    frequency = static_cast<float>(std::pow(base, exponent / static_cast<double>(size)));
    exponent -= 2;
  }
  return unsqueeze(cast(positions, DType::Float32), {-1}) * literal(std::move(frequencies));
}

RuleRows rotaryRules() { return {{Op::Rotary, rotaryGradient, decomposeRotary}}; }

}  // namespace lz
