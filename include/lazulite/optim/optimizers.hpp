// The optimizers, with the formulas and defaults of `torch.optim`.
#pragma once

#include "lazulite/optim/optimizer.hpp"

namespace lz {

struct SGDOptions {
  double lr = 1e-3;
  double momentum = 0;
  double dampening = 0;
  double weightDecay = 0;
  bool nesterov = false;
  bool maximize = false;
};

/// Each optimizer starts with `parameters` as its first group; given none, it starts with no group.
class SGD final : public Optimizer {
 public:
  explicit SGD(const VARPS& parameters, const SGDOptions& options = {});

 protected:
  void update(const OptimizerSettings& settings, Update& next) const override;
  std::vector<double> coefficients(const OptimizerSettings& settings, int64_t step) const override;
  std::vector<Named<Shape>> stateShapes(const OptimizerSettings& settings, const Shape& shape) const override;
  void check(const OptimizerSettings& settings) const override;
};

struct AdamOptions {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  /// Left out, it is 0 for Adam and 0.01 for AdamW.
  std::optional<double> weightDecay = {};
  bool amsgrad = false;
  bool maximize = false;
};

class Adam : public Optimizer {
 public:
  explicit Adam(const VARPS& parameters, const AdamOptions& options = {})
      : Adam(parameters, options, false) {}

 protected:
  Adam(const VARPS& parameters, const AdamOptions& options, bool decoupled);
  void update(const OptimizerSettings& settings, Update& next) const final;
  std::vector<double> coefficients(const OptimizerSettings& settings, int64_t step) const final;
  std::vector<Named<Shape>> stateShapes(const OptimizerSettings& settings, const Shape& shape) const final;
  void check(const OptimizerSettings& settings) const final;
};

/// Adam whose weight decay shrinks the parameter directly, not through the gradient.
class AdamW final : public Adam {
 public:
  explicit AdamW(const VARPS& parameters, const AdamOptions& options = {})
      : Adam(parameters, options, true) {}
};

struct RMSpropOptions {
  double lr = 1e-2;
  double alpha = 0.99;
  double epsilon = 1e-8;
  double weightDecay = 0;
  double momentum = 0;
  bool centered = false;
  bool maximize = false;
};

class RMSprop final : public Optimizer {
 public:
  explicit RMSprop(const VARPS& parameters, const RMSpropOptions& options = {});

 protected:
  void update(const OptimizerSettings& settings, Update& next) const override;
  std::vector<double> coefficients(const OptimizerSettings& settings, int64_t step) const override;
  std::vector<Named<Shape>> stateShapes(const OptimizerSettings& settings, const Shape& shape) const override;
};

struct AdafactorOptions {
  double lr = 1e-2;
  /// Step `t` enters the second moment with the weight `t` to this power.
  double beta2Decay = -0.8;
  /// Bounds the denominator. 0 stands for the dtype's machine epsilon.
  double epsilon1 = 0;
  /// The least scale of a parameter, to which its step is relative.
  double epsilon2 = 1e-3;
  /// Limits the root mean square of an update.
  double threshold = 1;
  double weightDecay = 0;
  bool maximize = false;
};

/// Keeps a matrix's second moment as one row and one column, so its state is tiny.
class Adafactor final : public Optimizer {
 public:
  explicit Adafactor(const VARPS& parameters, const AdafactorOptions& options = {});

 protected:
  void update(const OptimizerSettings& settings, Update& next) const override;
  std::vector<double> coefficients(const OptimizerSettings& settings, int64_t step) const override;
  std::vector<Named<Shape>> stateShapes(const OptimizerSettings& settings, const Shape& shape) const override;
  void check(const OptimizerSettings& settings) const override;
};

}  // namespace lz
