// Learning-rate schedules.
#pragma once

#include <functional>

#include "lazulite/optim/optimizer.hpp"

namespace lz {

/// The rate after `step` steps, for a group whose rate was `base` when the schedule was made.
using RateCurve = std::function<double(int64_t step, double base)>;

/// Multiplies by `factor` every `period` steps.
RateCurve stepDecay(int64_t period, double factor = 0.1);
/// Half a cosine wave, from the base rate down to `least` in `steps` steps.
RateCurve cosineDecay(int64_t steps, double least = 0);
/// A straight line from `startFactor` to `endFactor` times the base rate in `steps` steps, then level.
RateCurve linearWarmup(int64_t steps, double startFactor = 1.0 / 3, double endFactor = 1);
/// Each curve in turn, the next starting from its own step 0 at each of the ascending `milestones`.
RateCurve inSequence(std::vector<RateCurve> curves, Ints milestones);

struct OneCycleOptions {
  int64_t steps = 0;
  /// The share of the steps in which the rate rises.
  double warmupShare = 0.3;
  /// The peak over the first rate, and the first rate over the last.
  double startDivisor = 25;
  double endDivisor = 1e4;
  /// Straight lines instead of cosines.
  bool linear = false;
  /// Whether "momentum", or Adam's "beta1", falls while the rate rises and rises while it falls.
  bool cycleMomentum = true;
  double leastMomentum = 0.85;
  double mostMomentum = 0.95;
};

/// Sets an optimizer's rates when it is made and at each `step`. The optimizer must outlive it.
/// A rate that something else changes in between keeps that factor, so schedules on one optimizer multiply.
class Schedule {
 public:
  Schedule(Optimizer& optimizer, RateCurve curve) : Schedule(optimizer, std::move(curve), nullptr) {}
  /// Up to each group's present rate, then down. Past its last step it stays level.
  static Schedule oneCycle(Optimizer& optimizer, const OneCycleOptions& options);
  /// Takes the place of `parts`, which were made in this order on one optimizer and have not stepped.
  static Schedule sequential(const std::vector<Schedule>& parts, const Ints& milestones);

  void step();
  const Optimizer& optimizer() const { return *optimizer_; }
  int64_t stepCount() const { return step_; }
  /// What each group was last given.
  const std::vector<double>& rates() const { return rates_; }

  TensorMap stateDict() const;
  /// Also gives the optimizer the rates of that step.
  void loadStateDict(const TensorMap& state);

 private:
  Schedule(Optimizer& optimizer, RateCurve curve, std::function<double(int64_t)> momentum);
  void apply();

  Optimizer* optimizer_;
  RateCurve curve_;
  std::function<double(int64_t)> momentum_;
  int64_t step_ = 0;
  std::vector<double> bases_;
  std::vector<double> rates_;
};

}  // namespace lz
