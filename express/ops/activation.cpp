// Activations, each with its gradient in terms of the input, so that the backward pass keeps nothing else.
#include "lazulite/ops/activation.hpp"

#include <array>
#include <numbers>

#include "core/message.hpp"
#include "core/ops/activation_kind.hpp"
#include "express/ops/array_rules.hpp"
#include "lazulite/ops/movement.hpp"
#include "lazulite/ops/reshape.hpp"

namespace lz {
namespace {

struct Settings {
  double alpha = 0;
  double beta = 0;
};

struct Formulas {
  VARP (*value)(const VARP& x, Settings settings);
  VARP (*gradient)(const VARP& x, const VARP& dy, Settings settings);
};

constexpr double kRootHalf = std::numbers::sqrt2 / 2;
// 1 + tanh(u) is 2 sigmoid(2u), which is cheaper and keeps its precision in the left tail.
constexpr double kGeluLinear = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
constexpr double kGeluCubic = 0.044715 * kGeluLinear;

VARP normalShare(const VARP& x) { return erf(x * kRootHalf) * 0.5 + 0.5; }
VARP normalDensity(const VARP& x) { return exp(x * x * -0.5) * (kRootHalf * std::numbers::inv_sqrtpi); }
VARP approximateNormalShare(const VARP& x) { return sigmoid((x * x * kGeluCubic + kGeluLinear) * x); }
/// Branches that `where` discards must stay finite, or their gradient is 0 times infinity.
VARP atMost(const VARP& x, double limit) { return clip(x, {}, limit); }

/// tanh(softplus(x)) from one exponential. It rounds to 1 from 20 on.
VARP mishGate(const VARP& x) {
  const VARP power = exp(atMost(x, 20));
  const VARP numerator = power * (power + 2);
  return numerator / (numerator + 2);
}

VARP ramp(const VARP& x, Settings s) { return x * s.alpha + s.beta; }

/// In the order of `ActivationKind`.
constexpr std::array<Formulas, static_cast<size_t>(ActivationKind::Last) + 1> kFormulas{{
    // LeakyRelu
    {[](const VARP& x, Settings s) {
       return s.alpha > 0 && s.alpha <= 1 ? maximum(x, x * s.alpha) : where(x > 0, x, x * s.alpha);
     },
     [](const VARP& x, const VARP& dy, Settings s) { return where(x > 0, dy, dy * s.alpha); }},
    // Elu
    {[](const VARP& x, Settings s) { return where(x > 0, x, expm1(s.beta == 1 ? x : x / s.beta) * s.alpha); },
     [](const VARP& x, const VARP& dy, Settings s) {
       return where(x > 0, dy, exp(atMost(x, 0) * (1 / s.beta)) * (s.alpha / s.beta) * dy);
     }},
    // Gelu
    {[](const VARP& x, Settings) { return x * normalShare(x); },
     [](const VARP& x, const VARP& dy, Settings) { return (x * normalDensity(x) + normalShare(x)) * dy; }},
    // GeluTanh
    {[](const VARP& x, Settings) { return x * approximateNormalShare(x); },
     [](const VARP& x, const VARP& dy, Settings) {
       const VARP share = approximateNormalShare(x);
       return ((1 - share) * x * (x * x * (3 * kGeluCubic) + kGeluLinear) + 1) * share * dy;
     }},
    // Silu
    {[](const VARP& x, Settings) { return x * sigmoid(x); },
     [](const VARP& x, const VARP& dy, Settings) {
       const VARP gate = sigmoid(x);
       return ((1 - gate) * x + 1) * gate * dy;
     }},
    // Mish
    {[](const VARP& x, Settings) { return x * mishGate(x); },
     [](const VARP& x, const VARP& dy, Settings) {
       const VARP gate = mishGate(x);
       return ((1 - gate * gate) * sigmoid(x) * x + gate) * dy;
     }},
    // Softplus: alpha is the sharpness and beta the threshold
    {[](const VARP& x, Settings s) {
       const VARP scaled = x * s.alpha;
       return where(scaled > s.beta, x, (relu(scaled) + log1p(exp(-abs(scaled)))) * (1 / s.alpha));
     },
     [](const VARP& x, const VARP& dy, Settings s) {
       const VARP scaled = x * s.alpha;
       return where(scaled > s.beta, dy, sigmoid(scaled) * dy);
     }},
    // Softsign
    {[](const VARP& x, Settings) { return x / (abs(x) + 1); },
     [](const VARP& x, const VARP& dy, Settings) { return dy / square(abs(x) + 1); }},
    // LogSigmoid
    {[](const VARP& x, Settings) { return atMost(x, 0) - log1p(exp(-abs(x))); },
     [](const VARP& x, const VARP& dy, Settings) { return sigmoid(-x) * dy; }},
    // HardSigmoid
    {[](const VARP& x, Settings s) { return hardtanh(ramp(x, s), 0, 1); },
     [](const VARP& x, const VARP& dy, Settings s) {
       return where(abs(ramp(x, s) - 0.5) < 0.5, dy * s.alpha, 0);
     }},
    // HardSwish
    {[](const VARP& x, Settings) { return x * hardtanh(ramp(x, {1.0 / 6, 0.5}), 0, 1); },
     [](const VARP& x, const VARP& dy, Settings) {
       return where(x < 3, where(x > -3, ramp(x, {1.0 / 3, 0.5}) * dy, 0), dy);
     }},
}};

const Formulas& formulasOf(const Attributes& attributes) { return kFormulas[attributes.integer("kind")]; }
Settings settingsOf(const Attributes& attributes) {
  return {attributes.real("alpha"), attributes.real("beta")};
}

VARPS decomposeActivation(const VARPS& inputs, const Attributes& attributes) {
  return {cast(formulasOf(attributes).value(widen(inputs[0]), settingsOf(attributes)), inputs[0].dtype())};
}

Gradients activationGradient(const Expr& node, const VARP& dy) {
  return {
      formulasOf(node.attributes()).gradient(widen(node.input(0)), widen(dy), settingsOf(node.attributes()))};
}

Attributes attributesOf(ActivationKind kind, Settings settings) {
  return {{"kind", kind}, {"alpha", settings.alpha}, {"beta", settings.beta}};
}

VARP activate(ActivationKind kind, const VARP& x, Settings settings) {
  return apply(Op::Activation, {x}, attributesOf(kind, settings));
}

template <ActivationKind kKind>
VARP activate(const VARP& x) {
  static const Attributes kAttributes = attributesOf(kKind, {});
  return apply(Op::Activation, {x}, kAttributes);
}

void requireNotNegative(std::string_view op, double lambda) {
  if (lambda < 0) fail(op, ": lambda cannot be negative, but is ", lambda);
}

}  // namespace

VARP leakyRelu(const VARP& x, double slope) { return activate(ActivationKind::LeakyRelu, x, {slope}); }

VARP prelu(const VARP& x, const VARP& slopes) {
  const Shape& shape = declaredType(x).shape;
  const int64_t count = declaredType(slopes).count();
  if (count != 1 && (shape.size() < 2 || (shape[1] != count && shape[1] != kFree))) {
    fail<ShapeError>("prelu: slopes of shape ", declaredType(slopes).shape, " do not fit axis 1 of shape ",
                     shape);
  }
  Shape perChannel(shape.empty() ? 0 : shape.size() - 1, 1);
  if (count != 1) perChannel[0] = count;
  return where(x > 0, x, x * reshape(slopes, perChannel));
}

VARP elu(const VARP& x, double alpha) { return activate(ActivationKind::Elu, x, {alpha, 1}); }

VARP celu(const VARP& x, double alpha) {
  if (alpha == 0) fail("celu: alpha cannot be 0");
  return activate(ActivationKind::Elu, x, {alpha, alpha});
}

VARP selu(const VARP& x) { return elu(x, 1.6732632423543772) * 1.0507009873554805; }
VARP gelu(const VARP& x) { return activate<ActivationKind::Gelu>(x); }
VARP geluTanh(const VARP& x) { return activate<ActivationKind::GeluTanh>(x); }
VARP silu(const VARP& x) { return activate<ActivationKind::Silu>(x); }
VARP mish(const VARP& x) { return activate<ActivationKind::Mish>(x); }

VARP softplus(const VARP& x, double beta, double threshold) {
  return activate(ActivationKind::Softplus, x, {beta, threshold});
}

VARP softsign(const VARP& x) { return activate<ActivationKind::Softsign>(x); }
VARP logSigmoid(const VARP& x) { return activate<ActivationKind::LogSigmoid>(x); }

VARP hardSigmoid(const VARP& x, double slope, double offset) {
  return activate(ActivationKind::HardSigmoid, x, {slope, offset});
}

VARP hardSwish(const VARP& x) { return activate<ActivationKind::HardSwish>(x); }

VARP hardShrink(const VARP& x, double lambda) { return where(abs(x) <= lambda, 0, x); }

VARP softShrink(const VARP& x, double lambda) {
  requireNotNegative("softShrink", lambda);
  return x - clip(x, -lambda, lambda);
}

VARP tanhShrink(const VARP& x) { return x - tanh(x); }

VARP threshold(const VARP& x, double limit, double value) {
  return where(x <= limit, variableOf(value, x.dtype()), x);
}

VARP glu(const VARP& x, int64_t axis) {
  const Shape& shape = declaredType(x).shape;
  if (shape[axisFor("glu", x, axis)] % 2 == 1)
    fail<ShapeError>("glu: axis ", axis, " of shape ", shape, " is odd");
  const VARPS halves = chunk(x, 2, axis);
  return halves[0] * sigmoid(halves[1]);
}

RuleRows activationRules() { return {{Op::Activation, activationGradient, decomposeActivation}}; }

}  // namespace lz
