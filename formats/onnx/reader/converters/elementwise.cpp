// Converters of element-wise ops, activations and random draws.
#include <cmath>
#include <limits>

#include "formats/onnx/reader/converter_table.hpp"
#include "lazulite/ops/activation.hpp"
#include "lazulite/ops/ordering.hpp"
#include "lazulite/ops/random.hpp"

namespace lz::onnx_reader {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

template <VARP (*Function)(const VARP&)>
VARP unary(const Node& n) {
  return Function(n.input(0));
}

template <VARP (*Function)(const Operand&, const Operand&)>
VARP binary(const Node& n) {
  return Function(n.input(0), n.input(1));
}

template <VARP (*Function)(const Operand&, const Operand&)>
VARP variadic(const Node& n) {
  VARP result = n.input(0);
  for (size_t i = 1; i < n.inputCount(); ++i) result = Function(result, n.input(i));
  return result;
}

VARP power(const Node& n) {
  const VARP& base = n.input(0);
  const VARP& exponent = n.input(1);
  if (!isFloating(base.dtype())) {
    return cast(pow(isFloating(exponent.dtype()) ? cast(base, DType::Float64) : base, exponent),
                base.dtype());
  }
  // An exponent with axes may be a weight, which has to stay in the graph.
  const std::optional<double> known = exponent.rank() == 0 ? knownNumber(exponent) : std::nullopt;
  return known ? pow(base, *known) : cast(pow(base, exponent), base.dtype());
}

VARP clipped(const Node& n) {
  const VARP& x = n.input(0);
  const auto boundAt = [&](size_t index, std::string_view attribute, double open) {
    return n.has(index) ? knownNumber(n.input(index)) : n.real(attribute, open);
  };
  const std::optional<double> low = boundAt(1, "min", -kInfinity);
  const std::optional<double> high = boundAt(2, "max", kInfinity);
  if (isFloating(x.dtype()) && low && high) return low == 0 && high == 6 ? relu6(x) : clip(x, *low, *high);
  const VARP raised = n.has(1) ? clip(x, asScalar(n.input(1)), {}) : x;
  return n.has(2) ? clip(raised, {}, asScalar(n.input(2))) : raised;
}

VARP infinities(const Node& n) {
  const VARP& x = n.input(0);
  const bool positive = n.flag("detect_positive", true);
  const bool negative = n.flag("detect_negative", true);
  if (positive == negative) return logicalAnd(isInf(x), positive);
  return equal(x, positive ? kInfinity : -kInfinity);
}

VARP shrink(const Node& n) {
  const VARP& x = n.input(0);
  const double bias = n.real("bias", 0);
  const double lambda = n.real("lambd", 0.5);
  return cast(where(x < -lambda, x + bias, where(x > lambda, x - bias, 0)), x.dtype());
}

VARP swish(const VARP& x, double alpha) { return alpha == 1 ? silu(x) : x * sigmoid(x * alpha); }

VARP withBias(const Node& n) { return n.has(1) ? n.input(0) + n.input(1) : n.input(0); }

/// What a random op's result looks like: its input, or else its attributes.
VARP drawnLike(const Node& n) {
  if (!n.has(0)) return zeros(n.ints("shape"), n.dtype("dtype", DType::Float32));
  return expanded(scalar(0, n.dtype("dtype", n.input(0).dtype())), {shapeOf(n.input(0))});
}

VARP uniform(const Node& n) { return randomUniformLike(drawnLike(n), n.real("low", 0), n.real("high", 1)); }

VARP normal(const Node& n) { return randomNormalLike(drawnLike(n), n.real("mean", 0), n.real("scale", 1)); }

/// The largest of the scores with Gumbel noise is a draw from their softmax.
VARP multinomial(const Node& n) {
  const VARP scores = cast(unsqueeze(n.inputOfRank(0, 2), {1}), DType::Float64);
  const VARP noise = randomUniformLike(expanded(scores, {1, n.integer("sample_size", 1), 1}));
  return cast(argmax(scores - log(-log(noise)), -1), n.dtype("dtype", DType::Int32));
}

VARPS dropped(const Node& n) {
  const VARP& x = n.input(0);
  const std::optional<double> ratio = n.has(1) ? knownNumber(n.input(1)) : n.real("ratio", 0.5);
  if (ratio && (!n.has(2) || knownNumber(n.input(2)))) {
    if (!n.wants(1)) return {dropout(x, *ratio, false)};
    const VARP factors = dropout(onesLike(x), *ratio, false);
    return {x * factors, cast(notEqual(factors, 0), n.opset() < 10 ? x.dtype() : DType::Bool)};
  }
  // The graph's own inputs decide.
  if (!n.has(2)) return {x, cast(onesLike(x), DType::Bool)};
  const VARP share = where(asScalar(n.input(2)), ratio ? scalar(*ratio) : asScalar(n.setting(1)), 0);
  const VARP kept = randomUniformLike(x) >= share;
  return {cast(where(kept, x / (1 - share), 0), x.dtype()), kept};
}

constexpr std::string_view kOwnSeed = "draws from Lazulite's random state, whatever its `seed`";

}  // namespace

ConverterRows elementwiseConverters() {
  return {
      {"Abs", unary<abs>},
      {"Acos", unary<acos>},
      {"Acosh", unary<acosh>},
      {"Asin", unary<asin>},
      {"Asinh", unary<asinh>},
      {"Atan", unary<atan>},
      {"Atanh", unary<atanh>},
      {"BitwiseNot", unary<bitwiseNot>},
      {"Ceil", unary<ceil>},
      {"Cos", unary<cos>},
      {"Cosh", unary<cosh>},
      {"Erf", [](const Node& n) { return cast(erf(n.input(0)), n.input(0).dtype()); }},
      {"Exp", unary<exp>},
      {"Floor", unary<floor>},
      {"IsInf", infinities},
      {"IsNaN", unary<isNan>},
      {"Log", unary<log>},
      {"Neg", unary<negative>},
      {"Not", unary<logicalNot>},
      {"Reciprocal", unary<reciprocal>},
      {"Round", unary<round>},
      {"Sign", unary<sign>},
      {"Sin", unary<sin>},
      {"Sinh", unary<sinh>},
      {"Sqrt", unary<sqrt>},
      {"Tan", unary<tan>},

      {"Add", binary<add>},
      {"And", binary<logicalAnd>},
      {"BitShift",
       [](const Node& n) {
         return (n.choice("direction", {"LEFT", "RIGHT"}) == 0 ? shiftLeft : shiftRight)(n.input(0),
                                                                                         n.input(1));
       }},
      {"BitwiseAnd", binary<bitwiseAnd>},
      {"BitwiseOr", binary<bitwiseOr>},
      {"BitwiseXor", binary<bitwiseXor>},
      {"Div",
       [](const Node& n) {
         return (isFloating(n.input(0).dtype()) ? divide : truncDivide)(n.input(0), n.input(1));
       }},
      {"Equal", binary<equal>},
      {"Greater", binary<greater>},
      {"GreaterOrEqual", binary<greaterEqual>},
      {"Less", binary<less>},
      {"LessOrEqual", binary<lessEqual>},
      {"Mod", [](const Node& n) { return (n.flag("fmod") ? fmod : remainder)(n.input(0), n.input(1)); }},
      {"Mul", binary<multiply>},
      {"Or", binary<logicalOr>},
      {"Pow", power},
      {"Sub", binary<subtract>},
      {"Xor", binary<logicalXor>},
      {"Max", variadic<maximum>},
      {"Mean", [](const Node& n) { return variadic<add>(n) / n.inputCount(); }},
      {"Min", variadic<minimum>},
      {"Sum", variadic<add>},
      {"Where", [](const Node& n) { return where(n.input(0), n.input(1), n.input(2)); }},
      {"Clip", clipped},

      {"BitCast", [](const Node& n) { return apply(Op::BitCast, {n.input(0)}, {{"dtype", n.dtype("to")}}); }},
      {"Cast", [](const Node& n) { return cast(n.input(0), n.dtype("to")); }},
      {"CastLike",
       [](const Node& n) {
         if (n.value(1).bits > 0)
           fail<TypeError>("integers of ", n.value(1).bits, " bits are not supported here");
         return cast(n.input(0), n.input(1).dtype());
       }},

      {"Celu", [](const Node& n) { return celu(n.input(0), n.real("alpha", 1)); }},
      {"Elu", [](const Node& n) { return elu(n.input(0), n.real("alpha", 1)); }},
      {"Gelu",
       [](const Node& n) {
         return (n.choice("approximate", {"none", "tanh"}) == 0 ? gelu : geluTanh)(n.input(0));
       }},
      {"HardSigmoid",
       [](const Node& n) { return hardSigmoid(n.input(0), n.real("alpha", 0.2), n.real("beta", 0.5)); }},
      {"HardSwish", unary<hardSwish>},
      {"LeakyRelu", [](const Node& n) { return leakyRelu(n.input(0), n.real("alpha", 0.01)); }},
      {"Mish", unary<mish>},
      {"PRelu", [](const Node& n) { return where(n.input(0) > 0, n.input(0), n.input(0) * n.input(1)); }},
      {"Relu", unary<relu>},
      {"Selu",
       [](const Node& n) {
         return elu(n.input(0), n.real("alpha", 1.6732632423543772)) * n.real("gamma", 1.0507009873554805);
       }},
      {"Shrink", shrink},
      {"Sigmoid", unary<sigmoid>},
      {"Softplus", [](const Node& n) { return softplus(n.input(0)); }},
      {"Softsign", unary<softsign>},
      {"Swish", [](const Node& n) { return swish(n.input(0), n.real("alpha", 1)); }},
      {"Tanh", unary<tanh>},
      {"ThresholdedRelu", [](const Node& n) { return threshold(n.input(0), n.real("alpha", 1), 0); }},
      {"com.microsoft::BiasAdd", variadic<add>},
      {"com.microsoft::BiasGelu", [](const Node& n) { return gelu(withBias(n)); }},
      {"com.microsoft::BiasSplitGelu",
       [](const Node& n) {
         const VARPS halves = chunk(withBias(n), 2, -1);
         return halves.at(0) * gelu(halves.at(1));
       }},
      {"com.microsoft::FastGelu", [](const Node& n) { return geluTanh(withBias(n)); }},
      {"com.microsoft::Gelu", unary<gelu>},
      {"com.microsoft::QuickGelu", [](const Node& n) { return swish(n.input(0), n.real("alpha", 1.702)); }},

      {"Dropout", dropped, "follows the module's mode, unless an input of the model sets its ratio or mode"},
      {"Multinomial", multinomial, kOwnSeed},
      {"RandomNormal", normal, kOwnSeed},
      {"RandomNormalLike", normal, kOwnSeed},
      {"RandomUniform", uniform, kOwnSeed},
      {"RandomUniformLike", uniform, kOwnSeed},
      {"Bernoulli",
       [](const Node& n) { return cast(bernoulli(n.input(0)), n.dtype("dtype", n.input(0).dtype())); },
       kOwnSeed},
  };
}

}  // namespace lz::onnx_reader
