// Attention and rotary embeddings, spelled out in plain ONNX nodes.
#include <cmath>
#include <limits>

#include "express/apply.hpp"
#include "formats/onnx/writer/graph_builder.hpp"
#include "lazulite/ops/activation.hpp"
#include "lazulite/ops/creation.hpp"
#include "lazulite/ops/elementwise.hpp"
#include "lazulite/ops/linalg.hpp"
#include "lazulite/ops/movement.hpp"
#include "lazulite/ops/random.hpp"
#include "lazulite/ops/reduction.hpp"
#include "lazulite/ops/reshape.hpp"

namespace lz::onnx_writer {
namespace {

/// Keys or values with each head repeated for the query heads that it serves.
VARP forEachQueryHead(const VARP& x, const VARP& query) {
  if (x.rank() < 3 || query.rank() < 3) return x;
  const int64_t heads = declaredType(x).shape.end()[-3];
  if (heads == 1 || (heads != kFree && heads == declaredType(query).shape.end()[-3])) return x;
  const VARP times = maximum(truncDivide(sizeOf(query, -3), sizeOf(x, -3)), 1);
  return flatten(expandTo(unsqueeze(x, {-3}), concat({times, constant(Ints{1, 1}, {2})})), -4, -3);
}

VARP attendWithSoftmax(const VARPS& in, const Attributes& attributes) {
  constexpr double kNever = -std::numeric_limits<double>::infinity();
  const VARP& query = in[0];
  const DType dtype = query.dtype();
  VARP bias = in.size() > 3 ? in[3] : VARP();
  if (bias && bias.dtype() == DType::Bool) bias = where(bias, scalar(0, dtype), kNever);
  if (attributes.flag("causal")) {
    const VARP isEarlier = countTo(sizeOf(in[1], -2)) <= unsqueeze(countTo(sizeOf(query, -2)), {1});
    bias = where(isEarlier, bias ? bias : scalar(0, dtype), kNever);
  }
  // A query that sees no key is found from the mask, which is much smaller than the scores.
  const VARP isBlind = in.size() > 3 ? equal(amax(bias, {-1}, true), kNever) : VARP();
  if (isBlind) bias = where(isBlind, 0, bias);

  const int64_t size = declaredType(query).shape.back();
  const VARP scale = attributes.has("scale") ? scalar(attributes.real("scale"), dtype)
                     : size > 0              ? scalar(1 / std::sqrt(size), dtype)
                                             : rsqrt(cast(maximum(sizeOf(query, -1), 1), dtype));
  const VARP scores = matmul(query, transpose(forEachQueryHead(in[1], query))) * scale;
  const VARP weights = dropout(softmax(bias ? scores + bias : scores), attributes.real("dropout"),
                               attributes.flag("training"));
  const VARP mixed = matmul(weights, forEachQueryHead(in[2], query));
  return isBlind ? where(isBlind, 0, mixed) : mixed;
}

Wires convertAttention(const Step& n) {
  return {n.compute([&](const VARPS& in) { return attendWithSoftmax(in, n.attributes); })};
}

Wires convertRotary(const Step& n) {
  if (n.type(0).shape.back() != kFree && n.type(1).shape.back() != kFree) return n.decompose();
  return {n.compute([&](const VARPS& in) {
    const bool interleaved = n.attributes.flag("interleaved");
    const VARP count = sizeOf(in[1], -1);
    const auto part = [&](const VARP& start, const VARP& stop, int64_t step) {
      return sliceBy(in[0], start, stop, {-1}, {step});
    };
    const VARP first = interleaved ? part(count * 0, count * 2, 2) : part(count * 0, count, 1);
    const VARP second = interleaved ? part(count * 0 + 1, count * 2, 2) : part(count, count * 2, 1);
    const VARP pairs =
        stack({first * in[1] - second * in[2], second * in[1] + first * in[2]}, interleaved ? -1 : -2);
    return concat({flatten(pairs, -2), part(count * 2, sizeOf(in[0], -1), 1)}, -1);
  })};
}

}  // namespace

Converters attentionConverters() {
  return {
      {Op::Attention, convertAttention},
      {Op::Rotary, convertRotary},
  };
}

}  // namespace lz::onnx_writer
