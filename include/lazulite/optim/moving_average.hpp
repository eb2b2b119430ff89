// An exponential moving average of a model's weights, which often scores better than the last ones.
#pragma once

#include "lazulite/module.hpp"

namespace lz {

struct MovingAverageOptions {
  /// The share of the average that an update keeps.
  double decay = 0.999;
  /// Update n keeps at most (1 + n) / (10 + n), so that the first weights are soon forgotten.
  bool warmup = true;
  /// Whether floating-point buffers, such as running statistics, are averaged too.
  bool buffers = true;
};

/// Follows the parameters that are trainable when it is made, and starts from their values. Half-precision
/// ones are averaged in float32.
class MovingAverage {
 public:
  explicit MovingAverage(const Module& model, const MovingAverageOptions& options = {});
  MovingAverage(const MovingAverage&) = delete;
  MovingAverage& operator=(const MovingAverage&) = delete;

  /// Call it after each step of the optimizer.
  void update();
  int64_t updateCount() const { return updates_; }

  /// Puts the averages into the model, to evaluate or save it, until `restore` puts its own weights back.
  void apply();
  void restore();
  /// The averages by path, as `loadParameters` takes them.
  TensorMap weights() const;

  /// "updates", and "average.PATH" for each weight.
  TensorMap stateDict() const;
  /// All or nothing.
  void loadStateDict(const TensorMap& state);

 private:
  struct Followed {
    std::string path;
    VARP live;
    VARP average;
    /// The model's own contents while the average is applied.
    Tensor setAside;
  };

  void requireRestored(std::string_view call) const;

  MovingAverageOptions options_;
  std::vector<Followed> followed_;
  int64_t updates_ = 0;
};

}  // namespace lz
