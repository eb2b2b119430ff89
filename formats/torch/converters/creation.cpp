// Converters of the ops that make tensors from numbers, or at random.
#include <numbers>

#include "formats/torch/converter_table.hpp"
#include "lazulite/ops/random.hpp"

namespace lz::torch_reader {
namespace {

/// Whether the op takes its dtype from its first argument, as `new_zeros` and `zeros_like` do.
bool followsTensor(const Call& n) { return n[0].tag == Tag::Tensor; }

VARP shapeToMake(const Call& n) { return n.names("size") ? n.sizes("size") : sizesOf(n.self(), 0, kMaxRank); }

VARP filledWith(const Call& n, const VARP& value, DType fallback) {
  const DType dtype = n.dtype(followsTensor(n) ? n.self().dtype() : fallback);
  return expanded(folded(cast(value, dtype)), {shapeToMake(n)});
}

VARP rangeOf(const Call& n) {
  const Value start = n.has("start") ? n["start"] : Value::ofNumber(0);
  const Value step = n.has("step") ? n["step"] : Value::ofNumber(1);
  const DType given = resultDType({start, n["end"], step});
  const DType dtype = n.dtype(isFloating(given) ? DType::Float32 : DType::Int64);
  const DType wide = isFloating(given) ? DType::Float64 : DType::Int64;
  const VARP first = cast(start.variable(), wide);
  const VARP stride = cast(step.variable(), wide);
  const VARP end = n.as("end", wide);
  if (!isFloating(given) && step.isSameConstant(Value::ofNumber(1))) {
    return cast(start.isSameConstant(Value::ofNumber(0)) ? countTo(end) : countTo(end - first) + first,
                dtype);
  }
  const VARP count = isFloating(given) ? ceil((end - first) / stride) : -floorDivide(first - end, stride);
  return cast(cast(countTo(count), wide) * stride + first, dtype);
}

VARP evenlySpaced(const Call& n) {
  const VARP first = n.as(0, DType::Float64);
  const VARP step = (n.as(1, DType::Float64) - first) / maximum(n.size(2) - 1, 1);
  return cast(countTo(n.size(2)) * step + first, n.dtype(DType::Float32));
}

VARP identityMatrix(const Call& n) {
  const VARP columns = countTo(n.has("m") ? n.size("m") : n.size(0));
  return cast(equal(unsqueeze(countTo(n.size(0)), {1}), columns), n.dtype(DType::Float32));
}

// NOLINTNEXTLINE(misc-no-recursion): as deep as containers nest
VARP tensorFrom(const Value& data) {
  if (data.tag != Tag::List) return data.variable();
  VARPS rows;
  for (const Value& item : data.items()) rows.push_back(tensorFrom(item));
  return rows.empty() ? zeros({0}) : stack(rows);
}

VARP fromData(const Call& n) {
  const VARP data = tensorFrom(n[0]);
  return folded(
      cast(data, n.dtype(isFloating(data.dtype()) && !followsTensor(n) ? DType::Float32 : data.dtype())));
}

template <int Percent>
VARP window(const Call& n) {
  const VARP period = maximum(n.size(0) - (n.flag("periodic", true) ? 0 : 1), 1);
  const VARP wave = cos(cast(countTo(n.size(0)), DType::Float64) * (2 * std::numbers::pi) / period);
  const double level = n.real("alpha", Percent / 100.0);
  return cast(where(equal(n.size(0), 1), 1, level - n.real("beta", 1 - level) * wave),
              n.dtype(DType::Float32));
}

VARP randomModel(const Call& n) { return filledWith(n, scalar(0), DType::Float32); }

VARP randomWholeNumbers(const Call& n) {
  const VARP model = expanded(scalar(0, DType::Float64), {shapeToMake(n)});
  const VARP drawn = floor(randomUniformLike(model, n.real("low", 0), n.real("high")));
  return cast(drawn, n.dtype(followsTensor(n) ? n.self().dtype() : DType::Int64));
}

VARP normallyDrawn(const Call& n) {
  const VARP mean = n.has("mean") ? n.tensor("mean") : scalar(0);
  const VARP deviation = n.has("std") ? n.tensor("std") : scalar(1);
  const VARP model =
      n.names("self") || n.names("size") ? randomModel(n) : cast(mean * deviation, resultDType({n[0], n[1]}));
  return randomNormalLike(model) * cast(deviation, model.dtype()) + cast(mean, model.dtype());
}

VARP drawnBits(const Call& n) {
  if (!n.has("p") && !n.node->op.ends_with('_')) return bernoulli(n.self());
  const VARP chance = n.has("p") ? n.as("p", DType::Float32) : scalar(0.5);
  return cast(bernoulli(expandedLike(chance, n.self())), n.self().dtype());
}

}  // namespace

ConverterRows creationConverters() {
  return {
      {"zeros new_zeros zeros_like zero empty new_empty empty_like empty_strided new_empty_strided "
       "empty_permuted",
       [](const Call& n) { return filledWith(n, scalar(0), DType::Float32); }},
      {"ones new_ones ones_like", [](const Call& n) { return filledWith(n, scalar(1), DType::Float32); }},
      {"full new_full full_like",
       [](const Call& n) { return filledWith(n, n.tensor("fill_value"), resultDType({n["fill_value"]})); }},
      {"fill", [](const Call& n) { return filledWith(n, n.tensor(1), DType::Float32); }},
      {"scalar_tensor", [](const Call& n) { return n.as(0, n.dtype(DType::Float32)); }},
      {"tensor as_tensor", fromData},
      {"arange", rangeOf},
      {"linspace", evenlySpaced},
      {"eye", identityMatrix},
      {"hann_window", window<50>},
      {"hamming_window", window<54>},

      {"rand rand_like", [](const Call& n) { return randomUniformLike(randomModel(n)); }},
      {"randn randn_like", [](const Call& n) { return randomNormalLike(randomModel(n)); }},
      {"randint randint_like", randomWholeNumbers},
      {"randperm",
       [](const Call& n) { return cast(randomPermutation(n.integer(0)), n.dtype(DType::Int64)); }},
      {"uniform",
       [](const Call& n) { return randomUniformLike(n.self(), n.real("from", 0), n.real("to", 1)); }},
      {"normal normal_functional", normallyDrawn},
      {"bernoulli", drawnBits},
  };
}

}  // namespace lz::torch_reader
