// Normalisation layers. Unless `affine`, a layer has no weight and no bias.
#pragma once

#include "lazulite/nn/layers.hpp"

namespace lz {

/// What the normalisation layers share.
class NormLayer : public Module {
 public:
  std::string settings() const override;

  Weight weight;
  Weight bias;
  double epsilon;

 protected:
  NormLayer(std::string type, Shape shape, double epsilon, bool hasWeight, bool hasBias);
  /// The only input, after checking that it has the layer's sizes from `axis` on.
  const VARP& checkedInput(const VARPS& inputs, int64_t axis) const;

  Shape shape_;
};

struct BatchNormLayerOptions {
  double epsilon = 1e-5;
  double momentum = 0.1;
  bool affine = true;
  /// Off, the layer uses the batch's statistics in eval mode too.
  bool trackRunningStatistics = true;
};

/// For [N, C] and [N, C, spatial...].
class BatchNorm : public NormLayer {
 public:
  explicit BatchNorm(int64_t channels, const BatchNormLayerOptions& options = {});
  LZ_CLONABLE(BatchNorm)
  VARPS onForward(const VARPS& inputs) override;

  Weight runningMean;
  Weight runningVariance;
  double momentum;
};

/// Over the last axes, whose sizes are `shape`.
class LayerNorm : public NormLayer {
 public:
  explicit LayerNorm(const Sizes& shape, double epsilon = 1e-5, bool affine = true, bool hasBias = true)
      : NormLayer("LayerNorm", shape, epsilon, affine, affine && hasBias) {}
  LZ_CLONABLE(LayerNorm)
  VARPS onForward(const VARPS& inputs) override;
};

class RMSNorm : public NormLayer {
 public:
  explicit RMSNorm(const Sizes& shape, double epsilon = 1e-6, bool affine = true)
      : NormLayer("RMSNorm", shape, epsilon, affine, false) {}
  LZ_CLONABLE(RMSNorm)
  VARPS onForward(const VARPS& inputs) override;
};

class GroupNorm : public NormLayer {
 public:
  GroupNorm(int64_t groups, int64_t channels, double epsilon = 1e-5, bool affine = true);
  LZ_CLONABLE(GroupNorm)
  VARPS onForward(const VARPS& inputs) override;

 private:
  int64_t groups_;
};

/// For [N, C, spatial...]. It keeps no running statistics.
class InstanceNorm : public NormLayer {
 public:
  explicit InstanceNorm(int64_t channels, double epsilon = 1e-5, bool affine = false)
      : NormLayer("InstanceNorm", {channels}, epsilon, affine, affine) {}
  LZ_CLONABLE(InstanceNorm)
  VARPS onForward(const VARPS& inputs) override;
};

}  // namespace lz
