// Learning-rate curves, and the schedule that applies one.
#include "lazulite/optim/schedule.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "core/message.hpp"
#include "train/optim/state_reader.hpp"

namespace lz {
namespace {

void requireSteps(std::string_view curve, int64_t steps) {
  if (steps < 1) fail(curve, ": the number of steps must be at least 1, not ", steps);
}

double ratio(int64_t part, int64_t whole) { return static_cast<double>(part) / static_cast<double>(whole); }

/// Goes from 0 to 1 as `progress` does, slowly at both ends.
double ease(double progress) { return (1 - std::cos(std::numbers::pi * progress)) / 2; }

double oneCycleValue(const OneCycleOptions& options, int64_t step, double first, double turn, double last) {
  const auto end = static_cast<double>(options.steps - 1);
  const double now = std::min(static_cast<double>(step), end);
  const double turnStep = options.warmupShare * static_cast<double>(options.steps) - 1;
  const auto between = [&](double from, double to, double progress) {
    return std::lerp(from, to, options.linear ? progress : ease(progress));
  };
  if (now < turnStep) return between(first, turn, now / turnStep);
  return now == turnStep ? turn : between(turn, last, (now - turnStep) / (end - turnStep));
}

}  // namespace

RateCurve stepDecay(int64_t period, double factor) {
  requireSteps("stepDecay", period);
  return [=](int64_t step, double base) {
    const int64_t periods = step / period;
    return base * std::pow(factor, periods);
  };
}

RateCurve cosineDecay(int64_t steps, double least) {
  requireSteps("cosineDecay", steps);
  return [=](int64_t step, double base) { return std::lerp(base, least, ease(ratio(step, steps))); };
}

RateCurve linearWarmup(int64_t steps, double startFactor, double endFactor) {
  requireSteps("linearWarmup", steps);
  return [=](int64_t step, double base) {
    return base * std::lerp(startFactor, endFactor, ratio(std::min(step, steps), steps));
  };
}

RateCurve inSequence(std::vector<RateCurve> curves, Ints milestones) {
  if (curves.size() != milestones.size() + 1 || !std::ranges::is_sorted(milestones)) {
    fail("inSequence: ", curves.size(), " curves need one milestone between each two, ascending, not ",
         listText(milestones));
  }
  return [curves = std::move(curves), milestones = std::move(milestones)](int64_t step, double base) {
    const auto passed = std::ranges::upper_bound(milestones, step) - milestones.begin();
    return curves[passed](passed == 0 ? step : step - milestones[passed - 1], base);
  };
}

Schedule::Schedule(Optimizer& optimizer, RateCurve curve, std::function<double(int64_t)> momentum)
    : optimizer_(&optimizer), curve_(std::move(curve)), momentum_(std::move(momentum)) {
  apply();
}

Schedule Schedule::oneCycle(Optimizer& optimizer, const OneCycleOptions& options) {
  requireSteps("oneCycle", options.steps);
  if (!(options.warmupShare >= 0 && options.warmupShare <= 1)) {
    fail("oneCycle: the warm-up's share must be from 0 to 1, not ", options.warmupShare);
  }
  const auto rate = [options](int64_t step, double peak) {
    const double first = peak / options.startDivisor;
    return oneCycleValue(options, step, first, peak, first / options.endDivisor);
  };
  if (!options.cycleMomentum) return {optimizer, rate};
  if (!optimizer.defaults().contains("momentum") && !optimizer.defaults().contains("beta1")) {
    fail("oneCycle: this optimizer has no momentum to cycle, so turn that option off");
  }
  return {optimizer, rate, [options](int64_t step) {
            return oneCycleValue(options, step, options.mostMomentum, options.leastMomentum,
                                 options.mostMomentum);
          }};
}

Schedule Schedule::sequential(const std::vector<Schedule>& parts, const Ints& milestones) {
  std::vector<RateCurve> curves;
  for (const Schedule& part : parts) {
    if (part.optimizer_ != parts[0].optimizer_ || part.step_ != 0 || part.momentum_) {
      fail("sequential: the schedules must share one optimizer, not have stepped, and cycle no momentum");
    }
    curves.push_back(part.curve_);
  }
  RateCurve curve = inSequence(std::move(curves), milestones);
  Schedule whole = parts[0];
  whole.curve_ = std::move(curve);
  whole.apply();
  return whole;
}

void Schedule::step() {
  for (size_t group = 0; group < rates_.size(); ++group) {
    if (rates_[group] != 0) bases_[group] *= optimizer_->learningRate(group) / rates_[group];
  }
  ++step_;
  apply();
}

void Schedule::apply() {
  while (bases_.size() < optimizer_->groupCount()) bases_.push_back(optimizer_->learningRate(bases_.size()));
  rates_.resize(bases_.size());
  for (size_t group = 0; group < bases_.size(); ++group) {
    optimizer_->setSetting(group, "lr", curve_(step_, bases_[group]));
    rates_[group] = optimizer_->learningRate(group);
    if (momentum_) {
      optimizer_->setSetting(group, optimizer_->defaults().contains("beta1") ? "beta1" : "momentum",
                             momentum_(step_));
    }
  }
}

TensorMap Schedule::stateDict() const {
  return {{"step", Tensor::scalar(step_, DType::Int64)},
          {"base_rates", Tensor::from(bases_, {std::ssize(bases_)})}};
}

void Schedule::loadStateDict(const TensorMap& state) {
  StateReader reader(state, "schedule");
  Schedule loaded = *this;
  loaded.step_ = reader.takeCount("step");
  loaded.bases_ =
      reader.take("base_rates", {static_cast<int64_t>(optimizer_->groupCount())}).toVector<double>();
  loaded.apply();
  *this = std::move(loaded);
}

}  // namespace lz
