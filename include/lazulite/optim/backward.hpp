// Gradients kept beside their parameters, for PyTorch's habit of `zeroGrad(); backward(loss); step()`.
#pragma once

#include "lazulite/varp.hpp"

namespace lz {

/// Adds the gradient of `loss` to that of each trainable parameter which it reaches. The work waits until a
/// gradient is read or an optimizer steps, so that it can run in one plan with the update. The graph is
/// used up then; to keep it, ask to `retainGraph`, which computes the gradients at once.
void backward(const VARP& loss, bool retainGraph = false);

/// What `backward` and `Optimizer::accumulate` have added up, as a buffer that may be written.
/// Empty if nothing has been added since the gradient was cleared.
VARP gradientOf(const VARP& parameter);
/// An empty `gradient` clears it.
void setGradient(const VARP& parameter, const VARP& gradient);

/// Scales the parameters' gradients so that their joint `p`-norm is at most `maxNorm`, and returns the norm
/// that they had. `Optimizer::setClipping` does the same inside the step, which is faster.
VARP clipGradientNorm(const VARPS& parameters, double maxNorm, double p = 2);
void clipGradientValue(const VARPS& parameters, double maxValue);

}  // namespace lz
