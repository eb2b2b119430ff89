// Takes a chain of convolutions and poolings through the cache a band of image rows at a time.
#pragma once

#include "core/program.hpp"
#include "core/window.hpp"

namespace lz {

/// What a band of the chain's widest tensor may take of L2, which holds its neighbours too.
inline constexpr int64_t kBandBytes = 144 << 10;

/// Every band reads them. Kernels pack such weights in one layout, whatever the number of pixels.
inline constexpr size_t kMostBandedWeightBytes = 1 << 20;

/// Turns each chain whose inner tensors are larger than its ends, and read by nothing else, into a `Banded`
/// op. Those tensors then never exist whole, and never pass between threads.
///
/// The "body" holds layers: a convolution or a maximum pooling, and perhaps the fused op that reads it. Its
/// first input is the image, and each other input has one use.
Program bandLayers(Program program, int threads);

/// A layer's window along the image's height.
WindowAxis verticalWindowOf(const Program& program, const Instruction& head);

}  // namespace lz
