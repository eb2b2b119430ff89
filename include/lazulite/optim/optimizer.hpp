// The base of the optimizers: parameter groups, accumulation, clipping and state.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "lazulite/module.hpp"

namespace lz {

/// A group's settings under PyTorch's names, such as "lr" and "weight_decay". A flag is 0 or 1.
using OptimizerSettings = std::map<std::string, double, std::less<>>;

struct Clipping {
  /// Scales all gradients so that their joint 2-norm is at most this.
  std::optional<double> maxNorm = {};
  /// Limits each element, before the norm is taken.
  std::optional<double> maxValue = {};
};

/// A step is one plan of forward pass, backward pass and update. When it returns, the update has been
/// computed; if it throws, neither a parameter nor the optimizer's state has changed. A parameter that is
/// frozen, or that has no gradient, is left alone. One thread at a time may use an optimizer.
class Optimizer {
 public:
  virtual ~Optimizer();
  Optimizer(const Optimizer&) = delete;
  Optimizer& operator=(const Optimizer&) = delete;

  /// Updates by the gradient of `loss` plus whatever has been accumulated, and clears that.
  void step(const VARP& loss);
  /// Adds the gradient of `loss` to those of the next step. Scale the loss to get a mean.
  void accumulate(const VARP& loss);
  /// Updates by the gradients from `accumulate`, which it clears, or by those from `backward`, which stay
  /// until `zeroGrad`.
  void step();
  void zeroGrad();

  const Clipping& clipping() const { return clipping_; }
  void setClipping(const Clipping& clipping);
  /// With the guard on, a step whose gradients' norm is not finite throws `NonFiniteLoss` and leaves the
  /// parameters and the optimizer as they were; its forward pass has moved any running statistics. All
  /// gradients are then in memory at once, as when their norm is clipped.
  void setGradientGuard(bool on) { guardsGradients_ = on; }
  bool guardsGradients() const { return guardsGradients_; }

  /// Adds a group whose settings are the optimizer's, but for `overrides`, and returns its index.
  size_t addGroup(const VARPS& parameters, const OptimizerSettings& overrides = {});
  size_t groupCount() const { return groups_.size(); }
  VARPS parameters(size_t group) const;
  const OptimizerSettings& defaults() const { return defaults_; }
  const OptimizerSettings& settings(size_t group = 0) const;
  /// Changing a number builds no new plan, unless it turns a feature on or off by leaving or reaching 0.
  void setSetting(size_t group, const std::string& name, double value);
  double learningRate(size_t group = 0) const { return settings(group).at("lr"); }
  /// For every group.
  void setLearningRate(double rate);

  /// "group.G.SETTING", and "state.P.step" and "state.P.NAME" for each parameter that has been updated,
  /// counted through the groups.
  TensorMap stateDict() const;
  /// All or nothing.
  void loadStateDict(const TensorMap& state);

 protected:
  /// One parameter's update, as variables of float32, or of float64 for a float64 parameter.
  struct Update {
    VARP parameter;
    VARP gradient;
    /// In the order of `stateShapes`; zeros at first.
    VARPS state;
    /// Scalars, in the order of `coefficients`.
    VARPS coefficients;
  };

  /// `defaults` has at least "lr". With "maximize" on, `update` gets the negated gradient.
  explicit Optimizer(OptimizerSettings defaults);

  /// `update` runs only when a plan is built. So it and `stateShapes` may ask of a setting only whether it
  /// is 0, and every number comes through `coefficients`, which runs at each step. Steps count from 1.
  virtual void update(const OptimizerSettings& settings, Update& next) const = 0;
  virtual std::vector<double> coefficients(const OptimizerSettings& settings, int64_t step) const = 0;
  virtual std::vector<Named<Shape>> stateShapes(const OptimizerSettings& settings,
                                                const Shape& parameter) const = 0;
  /// Throws for settings that make no sense together.
  virtual void check(const OptimizerSettings& /*settings*/) const {}

 private:
  struct Member;
  class Step;

  void requireValid(const OptimizerSettings& settings) const;
  void prepareState(Member& member, uint64_t variant) const;
  void dropUsedGradients();

  OptimizerSettings defaults_;
  std::vector<OptimizerSettings> groups_;
  std::vector<std::unique_ptr<Member>> members_;
  Clipping clipping_;
  bool accumulating_ = false;
  bool guardsGradients_ = false;
};

}  // namespace lz
