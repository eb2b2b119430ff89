// The updates of SGD and Adam, for the optimizers and for a step that is compiled ahead of time.
#pragma once

#include "lazulite/varp.hpp"

namespace lz {

/// Scalars. Any but the rate may be empty, which leaves its term out.
struct SgdCoefficients {
  VARP rate;
  VARP decay = {};
  VARP momentum = {};
  /// 1 less the dampening.
  VARP undamped = {};
  bool nesterov = false;
};

/// With a momentum, `state` is the velocity.
void updateBySgd(VARP& parameter, const VARP& gradient, VARPS& state, const SgdCoefficients& coefficients);

/// Scalars. The bias corrections are part of the first two.
struct AdamCoefficients {
  VARP stepSize;
  VARP epsilon;
  /// 1 less each beta.
  VARP firstWeight;
  VARP secondWeight;
  /// May be empty: the decay that joins the gradient, and the share of the parameter that a decoupled one
  /// keeps.
  VARP decay = {};
  VARP kept = {};
};

/// `state` is the two moments and, for AMSGrad, the largest second one.
void updateByAdam(VARP& parameter, const VARP& gradient, VARPS& state, const AdamCoefficients& coefficients);

}  // namespace lz
