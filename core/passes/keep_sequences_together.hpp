// Lays out a recurrent layer's activations by sequence, where it has no backward pass.
#pragma once

#include "core/program.hpp"

namespace lz {

/// With this flag, the gates and the output of an `Op::FusedRecurrent` are [batch, time, ...].
inline constexpr const char* kBySequence = "by_sequence";

/// Threads share out a product's rows and a recurrence's sequences. So each then reads what it wrote itself.
Program keepSequencesTogether(Program program);

}  // namespace lz
