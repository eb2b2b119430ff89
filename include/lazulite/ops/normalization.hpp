// Normalisations. A weight or a bias may be an empty VARP.
#pragma once

#include "lazulite/varp.hpp"

namespace lz {

struct BatchNormOptions {
  bool training = false;
  double momentum = 0.1;
  double epsilon = 1e-5;
};

/// Normalises each channel (axis 1). In training it uses the batch's statistics, and moves the running
/// ones toward them exactly once. Without running statistics it always uses the batch's.
VARP batchNorm(const VARP& x, const VARP& runningMean, const VARP& runningVariance, const VARP& weight = {},
               const VARP& bias = {}, const BatchNormOptions& options = {});
/// Normalises over the last `axisCount` axes.
VARP layerNorm(const VARP& x, int axisCount, const VARP& weight = {}, const VARP& bias = {},
               double epsilon = 1e-5);
VARP rmsNorm(const VARP& x, int axisCount, const VARP& weight = {}, double epsilon = 1e-6);
VARP groupNorm(const VARP& x, int64_t groups, const VARP& weight = {}, const VARP& bias = {},
               double epsilon = 1e-5);
VARP instanceNorm(const VARP& x, const VARP& weight = {}, const VARP& bias = {}, double epsilon = 1e-5);
/// Divides by the `p`-norm along `axis`, or by `epsilon` where that is larger.
VARP normalize(const VARP& x, double p = 2, int64_t axis = 1, double epsilon = 1e-12);

}  // namespace lz
