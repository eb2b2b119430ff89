// Convolutions over 1, 2 or 3 spatial axes of [N, C, spatial...].
#pragma once

#include "lazulite/varp.hpp"

namespace lz {

/// Each list has one value for each spatial axis, or a single one for all of them.
struct ConvOptions {
  Ints stride = {1};
  /// Zeros on both sides. With two values for each axis, it lists all the starts and then all the ends.
  Ints padding = {0};
  Ints dilation = {1};
  int64_t groups = 1;
};

struct ConvTransposeOptions {
  Ints stride = {1};
  /// What is cut from the result, listed as in `ConvOptions`.
  Ints padding = {0};
  /// What is added at the end of each axis of the result. Less than the stride or the dilation.
  Ints outputPadding = {0};
  Ints dilation = {1};
  int64_t groups = 1;
};

/// `weight` is [out, in / groups, kernel...] and sets the number of spatial axes. `bias` is [out] or empty.
/// `x` may lack the batch axis.
VARP conv(const VARP& x, const VARP& weight, const VARP& bias = {}, const ConvOptions& options = {});
/// The adjoint of `conv`. `weight` is [in, out / groups, kernel...].
VARP convTranspose(const VARP& x, const VARP& weight, const VARP& bias = {},
                   const ConvTransposeOptions& options = {});

/// The padding with which a convolution of stride 1 keeps its input's size. An odd amount has more at the
/// end.
Ints samePadding(const Ints& kernel, const Ints& dilation = {1});

}  // namespace lz
