// Initialisers, as in `torch.nn.init`. Each writes a parameter or a buffer in place.
#pragma once

#include <string_view>

#include "lazulite/varp.hpp"

namespace lz::init {

/// The size of a weight [out, in, kernel...] that a Kaiming initialiser scales by.
enum class Fan : uint8_t { In, Out };

/// The factor on a layer's deviation that makes up for the activation after it: "linear", "conv2d" and its
/// kin, "sigmoid", "tanh", "relu", "leaky_relu" (with `slope`) or "selu".
double gain(std::string_view activation, double slope = 0.01);

void constant(const VARP& x, Scalar value);
void uniform(const VARP& x, double low = 0, double high = 1);
void normal(const VARP& x, double mean = 0, double deviation = 1);
/// A normal distribution of which only [low, high] is kept.
void truncatedNormal(const VARP& x, double mean = 0, double deviation = 1, double low = -2, double high = 2);
void xavierUniform(const VARP& x, double gain = 1);
void xavierNormal(const VARP& x, double gain = 1);
/// The default gain is that of ReLU.
void kaimingUniform(const VARP& x, Fan fan = Fan::In, double gain = init::gain("relu"));
void kaimingNormal(const VARP& x, Fan fan = Fan::In, double gain = init::gain("relu"));
/// With the axes after the first flattened, the rows or the columns, whichever are fewer, are orthonormal.
void orthogonal(const VARP& x, double gain = 1);
void identity(const VARP& x);

}  // namespace lz::init
