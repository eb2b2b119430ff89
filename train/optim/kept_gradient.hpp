// The gradient that is kept for a parameter: a computed sum, and perhaps a loss whose share is still owed.
#pragma once

#include <memory>
#include <vector>

#include "lazulite/varp.hpp"

namespace lz {

struct KeptGradient;

/// A loss that `backward` was called on and whose gradients have not been computed.
struct PendingLoss {
  VARP loss;
  VARPS parameters;
  std::vector<std::weak_ptr<KeptGradient>> gradients;

  /// Computes the gradients and adds them to the sums.
  void settle();
  /// Calls `visit(parameter, gradient)` for each gradient that still waits for this loss, and ends its wait.
  void release(const std::function<void(const VARP&, const std::shared_ptr<KeptGradient>&)>& visit);
};

struct KeptGradient {
  /// The one of `parameter`, made on first use.
  static std::shared_ptr<KeptGradient> of(const VARP& parameter);

  void settle() const;
  void clear();
  /// `sum`, made if it is missing.
  const VARP& sumFor(const VARP& parameter);

  /// A buffer that is reused after `clear`, unless the user has seen it.
  VARP sum;
  std::shared_ptr<PendingLoss> pending;
  /// Whether `sum` holds a gradient.
  bool present = false;
  /// Whether an optimizer has stepped by it.
  bool used = false;
  bool seenByUser = false;
};

/// The `p`-norm of all their elements together.
VARP jointNorm(const VARPS& gradients, double p);
/// The factor that brings the joint `p`-norm of `gradients` down to `maxNorm`, and that norm.
std::pair<VARP, VARP> clippingFactor(const VARPS& gradients, const VARP& maxNorm, double p);

/// Computes the gradients of `loss` and adds them to the sums of those of `parameters` that it reaches.
/// Returns whether there were any.
bool addGradients(const VARP& loss, const VARPS& parameters,
                  const std::vector<std::shared_ptr<KeptGradient>>& gradients);

}  // namespace lz
