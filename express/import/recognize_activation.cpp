// GELU, SiLU and hard-swish. Each is x times a gate, and exporters order the arithmetic around the gate in
// many ways, so that arithmetic is compared as polynomials.
#include <array>
#include <cmath>
#include <numbers>

#include "core/ops/activation_kind.hpp"
#include "express/import/passes.hpp"

namespace lz {
namespace {

/// Coefficients, from the constant up to the cube.
using Cubic = std::array<double, 4>;
constexpr int kDeepest = 6;

std::optional<Cubic> times(const Cubic& a, const Cubic& b) {
  Cubic result{};
  for (size_t i = 0; i < a.size(); ++i) {
    for (size_t j = 0; j < b.size(); ++j) {
      if (a[i] == 0 || b[j] == 0) continue;
      if (i + j >= result.size()) return {};
      result[i + j] += a[i] * b[j];
    }
  }
  return result;
}

// NOLINTNEXTLINE(misc-no-recursion): `depth` deep
std::optional<Cubic> polynomialOf(const GraphEditor& graph, ValueId id, ValueId x, int depth = kDeepest) {
  if (id == x) return Cubic{0, 1};
  if (const std::optional<double> number = graph.number(id)) return Cubic{*number};
  const Instruction* step = graph.definition(id);
  if (depth == 0 || step == nullptr) return {};
  if (step->op != Op::Add && step->op != Op::Multiply && step->op != Op::Divide) return {};
  std::optional<Cubic> a = polynomialOf(graph, step->inputs[0], x, depth - 1);
  const std::optional<Cubic> b = a ? polynomialOf(graph, step->inputs[1], x, depth - 1) : std::nullopt;
  if (!a || !b) return {};
  if (step->op == Op::Multiply) return times(*a, *b);
  if (step->op == Op::Divide) return graph.number(step->inputs[1]) ? times(*a, {1 / (*b)[0]}) : std::nullopt;
  for (size_t i = 0; i < a->size(); ++i) (*a)[i] += (*b)[i];
  return a;
}

/// `id`, then each value from which it comes by arithmetic with numbers.
ValueIds sourcesOf(const GraphEditor& graph, ValueId id) {
  ValueIds sources{id};
  while (sources.size() < kDeepest) {
    const Instruction* step = graph.definition(sources.back());
    if (step == nullptr || (step->op != Op::Add && step->op != Op::Multiply && step->op != Op::Divide)) break;
    if (!graph.number(step->inputs[0]) && !graph.number(step->inputs[1])) break;
    sources.push_back(step->inputs[graph.number(step->inputs[1]) ? 0 : 1]);
  }
  return sources;
}

/// The activation is x * (offset + slope * op(argument(x))).
struct Gate {
  ActivationKind kind;
  Op op;
  Cubic argument;
  double offset;
  double slope;
  /// Of a clamp.
  double high = 0;
};

constexpr double kTanhSlope = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
constexpr std::array<Gate, 6> kGates{{
    {ActivationKind::Gelu, Op::Erf, {0, std::numbers::sqrt2 / 2}, 0.5, 0.5},
    {ActivationKind::GeluTanh, Op::Tanh, {0, kTanhSlope, 0, 0.044715 * kTanhSlope}, 0.5, 0.5},
    {ActivationKind::Silu, Op::Sigmoid, {0, 1}, 0, 1},
    {ActivationKind::HardSwish, Op::Activation, {0, 1}, 0, 1},
    {ActivationKind::HardSwish, Op::Clamp, {3, 1}, 0, 1.0 / 6, 6},
    {ActivationKind::HardSwish, Op::Clamp, {0.5, 1.0 / 6}, 0, 1, 1},
}};

class Matcher {
 public:
  Matcher(GraphEditor& graph, ValueId result)
      : graph_(graph), result_(result), tolerance_(graph.dtypeOf(result) == DType::Float64 ? 1e-12 : 1e-6) {}

  ValueId match() {
    for (const ValueId source : sourcesOf(graph_, result_)) {
      const Instruction* product = graph_.definition(source, Op::Multiply);
      const std::optional<Cubic> outer = polynomialOf(graph_, result_, source);
      if (product == nullptr || !outer || (*outer)[0] != 0) continue;
      for (const int side : {0, 1}) {
        const ValueId found = matchFactors(product->inputs[side], product->inputs[1 - side], (*outer)[1]);
        if (found != kNoValue) return found;
      }
    }
    return kNoValue;
  }

 private:
  bool isClose(double a, double b) const { return std::abs(a - b) <= tolerance_ * std::abs(b); }

  bool isClose(const std::optional<Cubic>& a, const Cubic& b) const {
    return a && std::equal(b.begin(), b.end(), a->begin(), [&](double x, double y) { return isClose(y, x); });
  }

  bool hasSettingsOf(const Gate& gate, const Attributes& given) const {
    if (gate.op == Op::Clamp) return given.real("low") == 0 && given.real("high") == gate.high;
    return gate.op != Op::Activation ||
           (given.integer("kind") == static_cast<int64_t>(ActivationKind::HardSigmoid) &&
            isClose(given.real("alpha"), 1.0 / 6) && given.real("beta") == 0.5);
  }

  ValueId matchFactors(ValueId linear, ValueId gating, double outerScale) {
    const ValueId opened = sourcesOf(graph_, gating).back();
    for (const Gate& gate : kGates) {
      const Instruction* step = graph_.definition(opened, gate.op);
      if (step == nullptr || !hasSettingsOf(gate, step->attributes)) continue;
      for (const ValueId x : sourcesOf(graph_, linear)) {
        const std::optional<Cubic> factor = polynomialOf(graph_, linear, x);
        if (!factor || (*factor)[0] != 0) continue;
        const double scale = outerScale * (*factor)[1];
        if (isClose(polynomialOf(graph_, step->inputs[0], x), gate.argument) &&
            isClose(polynomialOf(graph_, gating, opened), {gate.offset / scale, gate.slope / scale})) {
          return graph_.append(Op::Activation, {x}, {{"kind", gate.kind}, {"alpha", 0.0}, {"beta", 0.0}});
        }
      }
    }
    return kNoValue;
  }

  GraphEditor& graph_;
  ValueId result_;
  double tolerance_;
};

}  // namespace

ValueId recognizeActivation(GraphEditor& graph, const Instruction& instruction) {
  const ValueId result = instruction.outputs[0];
  if ((instruction.op != Op::Multiply && instruction.op != Op::Divide) ||
      !isFloating(graph.dtypeOf(result))) {
    return kNoValue;
  }
  return Matcher(graph, result).match();
}

}  // namespace lz
