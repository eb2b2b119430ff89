// Leaves out of the forward pass the rows that nothing reads, such as those of padded positions.
#pragma once

#include "core/program.hpp"

namespace lz {

/// `Op::LiveRows` is as `Op::Chunked`, but makes its chunks of the rows that a further, last input marks, and
/// writes zeros in the others.
struct LiveRows {
  /// The sizes of chunks. With fewer rows than the most, reading the weights takes a larger share.
  static constexpr int64_t kStep = 12;
  static constexpr int64_t kMost = 16 * kStep;
};

/// Runs after layout propagation and before fusion. Which rows are left out is decided in each run, so one
/// plan serves every mask.
Program skipPadding(Program program, int threads);

}  // namespace lz
