// Which instructions can run on one chunk of the batch at a time, and what that costs.
#pragma once

#include <optional>

#include "core/program.hpp"

namespace lz {

/// An operand is split, in which case each chunk has a contiguous share of it, or else whole: every chunk
/// reads such an input, and adds to such an output.
struct ChunkRule {
  /// The split operands consist of this many equal units, such as images or pixels.
  int64_t units = 0;
  std::vector<bool> splitInputs;
  std::vector<bool> splitOutputs;
  /// Rough counts of cycles: for all units, and what each further chunk adds.
  double work = 0;
  double overhead = 0;
};

/// For an instruction that has been through layout propagation and fusion.
std::optional<ChunkRule> chunkRuleOf(const Program& program, const Instruction& instruction);

/// The attributes of a fused op for `size` of the `units` that its first axis consists of.
Attributes shareOfFused(const Attributes& fused, int64_t size, int64_t units);

/// The body of a `Chunked` or `LiveRows` op for a chunk of `size` of its units.
Program chunkOf(const Attributes& chunked, int64_t size);

}  // namespace lz
