// The optimizers' formulas. Each is plain element-wise ops, which a step's plan fuses into one pass.
#include <algorithm>
#include <cmath>
#include <limits>

#include "core/message.hpp"
#include "lazulite/ops/elementwise.hpp"
#include "lazulite/ops/reduction.hpp"
#include "lazulite/optim/optimizers.hpp"
#include "train/optim/formulas.hpp"

namespace lz {
namespace {

bool isOn(const OptimizerSettings& settings, const std::string& name) { return settings.at(name) != 0; }

VARP onlyIf(bool isUsed, const VARP& coefficient) { return isUsed ? coefficient : VARP(); }

/// Moves a running average toward `sample` by the share `weight`.
void blend(VARP& average, const VARP& sample, const VARP& weight) {
  average = average + (sample - average) * weight;
}

VARP rootMeanSquare(const VARP& x) { return sqrt(mean(square(x))); }

}  // namespace

void updateBySgd(VARP& parameter, const VARP& gradient, VARPS& state, const SgdCoefficients& coefficients) {
  const auto& [rate, decay, momentum, undamped, nesterov] = coefficients;
  VARP direction = decay ? gradient + parameter * decay : gradient;
  if (momentum) {
    VARP& velocity = state[0];
    velocity = velocity * momentum + (undamped ? direction * undamped : direction);
    direction = nesterov ? direction + velocity * momentum : velocity;
  }
  parameter = parameter - direction * rate;
}

void updateByAdam(VARP& parameter, const VARP& gradient, VARPS& state, const AdamCoefficients& coefficients) {
  const auto& [stepSize, epsilon, firstWeight, secondWeight, decay, kept] = coefficients;
  const VARP sample = decay ? gradient + parameter * decay : gradient;
  blend(state[0], sample, firstWeight);
  blend(state[1], sample * sample, secondWeight);
  if (state.size() > 2) state[2] = maximum(state[2], state[1]);
  const VARP direction = state[0] / (sqrt(state.back()) + epsilon);
  if (kept) parameter = parameter * kept;
  parameter = parameter - direction * stepSize;
}

SGD::SGD(const VARPS& parameters, const SGDOptions& options)
    : Optimizer({{"lr", options.lr},
                 {"momentum", options.momentum},
                 {"dampening", options.dampening},
                 {"weight_decay", options.weightDecay},
                 {"nesterov", options.nesterov},
                 {"maximize", options.maximize}}) {
  if (!parameters.empty()) addGroup(parameters);
}

void SGD::check(const OptimizerSettings& settings) const {
  if (isOn(settings, "nesterov") && (!isOn(settings, "momentum") || isOn(settings, "dampening"))) {
    fail("SGD: Nesterov momentum needs a momentum above 0 and no dampening");
  }
}

std::vector<Named<Shape>> SGD::stateShapes(const OptimizerSettings& settings, const Shape& shape) const {
  if (!isOn(settings, "momentum")) return {};
  return {{"momentum_buffer", shape}};
}

std::vector<double> SGD::coefficients(const OptimizerSettings& settings, int64_t step) const {
  return {settings.at("lr"), settings.at("weight_decay"), settings.at("momentum"),
          step == 1 ? 1 : 1 - settings.at("dampening")};
}

void SGD::update(const OptimizerSettings& settings, Update& next) const {
  enum : uint8_t { Rate, Decay, Momentum, Undamped };
  const VARPS& c = next.coefficients;
  updateBySgd(next.parameter, next.gradient, next.state,
              {.rate = c[Rate],
               .decay = onlyIf(isOn(settings, "weight_decay"), c[Decay]),
               .momentum = onlyIf(isOn(settings, "momentum"), c[Momentum]),
               .undamped = onlyIf(isOn(settings, "dampening"), c[Undamped]),
               .nesterov = isOn(settings, "nesterov")});
}

Adam::Adam(const VARPS& parameters, const AdamOptions& options, bool decoupled)
    : Optimizer({{"lr", options.lr},
                 {"beta1", options.beta1},
                 {"beta2", options.beta2},
                 {"eps", options.epsilon},
                 {"weight_decay", options.weightDecay.value_or(decoupled ? 0.01 : 0)},
                 {"decoupled_weight_decay", decoupled},
                 {"amsgrad", options.amsgrad},
                 {"maximize", options.maximize}}) {
  if (!parameters.empty()) addGroup(parameters);
}

void Adam::check(const OptimizerSettings& settings) const {
  for (const char* name : {"beta1", "beta2"}) {
    const double beta = settings.at(name);
    if (beta < 0 || beta >= 1) fail("Adam: ", name, " must be at least 0 and below 1, not ", beta);
  }
}

std::vector<Named<Shape>> Adam::stateShapes(const OptimizerSettings& settings, const Shape& shape) const {
  std::vector<Named<Shape>> shapes{{"exp_avg", shape}, {"exp_avg_sq", shape}};
  if (isOn(settings, "amsgrad")) shapes.push_back({"max_exp_avg_sq", shape});
  return shapes;
}

std::vector<double> Adam::coefficients(const OptimizerSettings& settings, int64_t step) const {
  const double rate = settings.at("lr");
  const double decay = settings.at("weight_decay");
  const double beta1 = settings.at("beta1");
  const double beta2 = settings.at("beta2");
  // The second moment's bias correction moves into the step size and epsilon, which saves a multiplication.
  const double correction = std::sqrt(1 - std::pow(beta2, step));
  return {rate * correction / (1 - std::pow(beta1, step)), settings.at("eps") * correction, 1 - beta1,
          1 - beta2, isOn(settings, "decoupled_weight_decay") ? 1 - rate * decay : decay};
}

void Adam::update(const OptimizerSettings& settings, Update& next) const {
  enum : uint8_t { StepSize, Epsilon, FirstWeight, SecondWeight, Decay };
  const VARPS& c = next.coefficients;
  const bool decays = isOn(settings, "weight_decay");
  const bool decoupled = isOn(settings, "decoupled_weight_decay");
  updateByAdam(next.parameter, next.gradient, next.state,
               {.stepSize = c[StepSize],
                .epsilon = c[Epsilon],
                .firstWeight = c[FirstWeight],
                .secondWeight = c[SecondWeight],
                .decay = onlyIf(decays && !decoupled, c[Decay]),
                .kept = onlyIf(decays && decoupled, c[Decay])});
}

RMSprop::RMSprop(const VARPS& parameters, const RMSpropOptions& options)
    : Optimizer({{"lr", options.lr},
                 {"alpha", options.alpha},
                 {"eps", options.epsilon},
                 {"weight_decay", options.weightDecay},
                 {"momentum", options.momentum},
                 {"centered", options.centered},
                 {"maximize", options.maximize}}) {
  if (!parameters.empty()) addGroup(parameters);
}

std::vector<Named<Shape>> RMSprop::stateShapes(const OptimizerSettings& settings, const Shape& shape) const {
  std::vector<Named<Shape>> shapes{{"square_avg", shape}};
  if (isOn(settings, "centered")) shapes.push_back({"grad_avg", shape});
  if (isOn(settings, "momentum")) shapes.push_back({"momentum_buffer", shape});
  return shapes;
}

std::vector<double> RMSprop::coefficients(const OptimizerSettings& settings, int64_t /*step*/) const {
  return {settings.at("lr"), settings.at("eps"), 1 - settings.at("alpha"), settings.at("weight_decay"),
          settings.at("momentum")};
}

void RMSprop::update(const OptimizerSettings& settings, Update& next) const {
  enum : uint8_t { Rate, Epsilon, SampleWeight, Decay, Momentum };
  const VARPS& c = next.coefficients;
  const VARP gradient =
      isOn(settings, "weight_decay") ? next.gradient + next.parameter * c[Decay] : next.gradient;
  blend(next.state[0], gradient * gradient, c[SampleWeight]);
  VARP spread = next.state[0];
  if (isOn(settings, "centered")) {
    blend(next.state[1], gradient, c[SampleWeight]);
    // Rounding can take the difference below 0 when the gradient stands still.
    spread = maximum(spread - square(next.state[1]), 0);
  }
  VARP direction = gradient / (sqrt(spread) + c[Epsilon]);
  if (isOn(settings, "momentum")) direction = next.state.back() = next.state.back() * c[Momentum] + direction;
  next.parameter = next.parameter - direction * c[Rate];
}

Adafactor::Adafactor(const VARPS& parameters, const AdafactorOptions& options)
    : Optimizer({{"lr", options.lr},
                 {"beta2_decay", options.beta2Decay},
                 {"eps1", options.epsilon1},
                 {"eps2", options.epsilon2},
                 {"d", options.threshold},
                 {"weight_decay", options.weightDecay},
                 {"maximize", options.maximize}}) {
  if (!parameters.empty()) addGroup(parameters);
}

void Adafactor::check(const OptimizerSettings& settings) const {
  if (settings.at("beta2_decay") > 0) fail("Adafactor: beta2_decay must be at most 0");
  if (settings.at("eps1") < 0 || settings.at("eps2") < 0) fail("Adafactor: an epsilon must be at least 0");
  if (settings.at("d") < 1) fail("Adafactor: the threshold d must be at least 1");
}

std::vector<Named<Shape>> Adafactor::stateShapes(const OptimizerSettings& /*settings*/,
                                                 const Shape& shape) const {
  std::vector<Named<Shape>> shapes{{"variance", shape}};
  if (shape.size() < 2) return shapes;
  shapes = {{"row_var", shape}, {"col_var", shape}};
  shapes[0].value[shape.size() - 1] = 1;
  shapes[1].value[shape.size() - 2] = 1;
  return shapes;
}

std::vector<double> Adafactor::coefficients(const OptimizerSettings& settings, int64_t step) const {
  const double rate = settings.at("lr");
  return {std::min(rate, 1 / std::sqrt(step)),
          std::pow(step, settings.at("beta2_decay")),
          settings.at("eps1"),
          settings.at("eps2"),
          settings.at("d"),
          1 - rate * settings.at("weight_decay")};
}

void Adafactor::update(const OptimizerSettings& settings, Update& next) const {
  enum : uint8_t { Rate, SampleWeight, Epsilon1, Epsilon2, Threshold, Decay };
  const VARPS& c = next.coefficients;
  const double machineEpsilon = next.parameter.dtype() == DType::Float64
                                    ? std::numeric_limits<double>::epsilon()
                                    : std::numeric_limits<float>::epsilon();
  const VARP epsilon = isOn(settings, "eps1") ? c[Epsilon1] : c[Epsilon1] + machineEpsilon;
  const VARP squares = square(next.gradient);
  VARP estimate;
  if (next.state.size() == 2) {
    blend(next.state[0], mean(squares, {-1}, true), c[SampleWeight]);
    blend(next.state[1], mean(squares, {-2}, true), c[SampleWeight]);
    estimate = next.state[0] / maximum(mean(next.state[0], {-2}, true), epsilon) * next.state[1];
  } else {
    blend(next.state[0], squares, c[SampleWeight]);
    estimate = next.state[0];
  }
  const VARP direction = next.gradient * rsqrt(maximum(estimate, square(epsilon)));
  const VARP stepSize = c[Rate] * maximum(rootMeanSquare(next.parameter), c[Epsilon2]) /
                        maximum(rootMeanSquare(direction) / c[Threshold], 1);
  if (isOn(settings, "weight_decay")) next.parameter = next.parameter * c[Decay];
  next.parameter = next.parameter - direction * stepSize;
}

}  // namespace lz
