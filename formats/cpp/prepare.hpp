// The passes, as generated code needs them.
#pragma once

#include "formats/cpp/routines.hpp"

namespace lz::cpp {

/// Runs the runtime's passes and the two below. All arithmetic on weights alone is done now.
Program prepare(Program program, Obstacles& obstacles);

/// Gives each convolution its weight as [taps, inputs of a group, outputs], where a transposed one's inputs
/// are the channels that it reads. A weight's gradient comes out in that order too. All get the attribute
/// "kernel".
Program arrangeConvolutionWeights(Program program);

/// Lets a product or convolution add a "bias" and an "addend", which become its last inputs, and clamp
/// the sum between "low" and "high".
Program attachEpilogues(Program program);

}  // namespace lz::cpp
