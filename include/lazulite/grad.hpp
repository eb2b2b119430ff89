// Reverse-mode differentiation.
#pragma once

#include "lazulite/varp.hpp"

namespace lz {

/// The gradient of `y` by each of `xs`, as lazy variables that can be differentiated again.
/// `y` has one element, unless `seed` gives the gradient that arrives at it.
/// A variable that `y` does not depend on gets zeros.
VARPS grad(const VARP& y, const VARPS& xs, const VARP& seed = {});

/// The same value, through which no gradient flows.
VARP stopGradient(const VARP& x);

/// The trainable parameters that a gradient of `y` reaches, in order of first use.
VARPS trainableParameters(const VARP& y);

bool isGradEnabled();

/// Sets, on this thread and for its lifetime, whether new expressions can be differentiated.
/// Those that cannot let go of their graph once they are read.
class GradMode {
 public:
  explicit GradMode(bool enabled);
  ~GradMode();
  GradMode(const GradMode&) = delete;
  GradMode& operator=(const GradMode&) = delete;

 private:
  bool previous_;
};

class NoGrad : public GradMode {
 public:
  NoGrad() : GradMode(false) {}
};

}  // namespace lz
