// Activations, as in `torch.nn.functional`. Those with a primitive of their own (relu, relu6, hardtanh,
// sigmoid, tanh) are in elementwise.hpp, and softmax is in reduction.hpp.
#pragma once

#include "lazulite/varp.hpp"

namespace lz {

VARP leakyRelu(const VARP& x, double slope = 0.01);
/// `slopes` has one element, or one for each channel (axis 1).
VARP prelu(const VARP& x, const VARP& slopes);
VARP elu(const VARP& x, double alpha = 1);
VARP celu(const VARP& x, double alpha = 1);
VARP selu(const VARP& x);
VARP gelu(const VARP& x);
/// GELU's approximation by tanh.
VARP geluTanh(const VARP& x);
VARP silu(const VARP& x);
VARP mish(const VARP& x);
/// The identity where `beta * x` is above `threshold`.
VARP softplus(const VARP& x, double beta = 1, double threshold = 20);
VARP softsign(const VARP& x);
VARP logSigmoid(const VARP& x);
/// `slope * x + offset`, clipped to [0, 1].
VARP hardSigmoid(const VARP& x, double slope = 1.0 / 6, double offset = 0.5);
VARP hardSwish(const VARP& x);
VARP hardShrink(const VARP& x, double lambda = 0.5);
VARP softShrink(const VARP& x, double lambda = 0.5);
VARP tanhShrink(const VARP& x);
/// `x` where it is above `limit`, otherwise `value`.
VARP threshold(const VARP& x, double limit, double value);
/// The first half of `axis` times the sigmoid of the second.
VARP glu(const VARP& x, int64_t axis = -1);

}  // namespace lz
