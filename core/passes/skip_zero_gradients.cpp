// Nothing reads a padded position, so its gradient is zero in every layer. Where that is depends on the data.
#include "core/passes/passes.hpp"

namespace lz {

Program skipZeroGradients(Program program) {
  // The search must cost little beside the product.
  constexpr int64_t kLeastSize = 64;
  bool backward = false;
  for (Instruction& instruction : program.instructions) {
    backward |= instruction.op == Op::Pause;
    if (!backward || instruction.op != Op::MatMul) continue;
    const Shape& right = program.typeOf(instruction.inputs[1]).shape;
    if (right.size() == 2 && right[0] >= kLeastSize && right[1] >= kLeastSize)
      instruction.attributes = instruction.attributes.with({"skips_zeros", true});
  }
  return program;
}

}  // namespace lz
