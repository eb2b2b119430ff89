// The passes that trade arithmetic for memory and memory traffic.
#pragma once

#include "core/program.hpp"

namespace lz {

/// Where a backward pass reads both tensors and element-wise functions of them, such as a convolution's
/// result before and after its batch norm and activation, it computes the functions again.
Program recomputeActivations(Program program);

/// Turns each run of fused ops, contractions and poolings that can work on part of the batch into a `Chunked`
/// op. Each thread takes its chunks through the whole run, so what passes between the ops stays in its cache.
///
/// Attributes: the "body", for the whole batch; its "split" values; the "units" of these; how many "chunks"
/// they are cut into, and among how many "threads".
Program chunkRuns(Program program, int threads);

}  // namespace lz
