// The families of rows that make up `networkOps`, and the checks that they share.
#pragma once

#include "core/ops/families.hpp"

namespace lz {

OpRows linalgOps();
OpRows convOps();
OpRows poolOps();
OpRows resampleOps();
OpRows attentionOps();
OpRows recurrentOps();

/// `Op::Blend` sums `pixels[n, c, positions[n, tap, s]] * weights[n, tap, s]` over the taps into
/// `samples[n, c, s]`, or gives the gradient of that by either factor. Positions outside count for nothing.
enum class BlendPart : uint8_t { Pixels = 0, Weights = 1, Samples = 2 };

/// The kernels compute in float32 or float64; the op functions cast to one of them.
void requireWideFloat(const Type& type, std::string_view role);
/// Throws unless `type` can have this dtype and shape.
void requireType(const Type& type, const Type& expected, std::string_view role);

}  // namespace lz
