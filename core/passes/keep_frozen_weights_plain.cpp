// A frozen weight that the backward pass reads too would be packed twice, and so take three times its memory.
#include "core/passes/passes.hpp"

namespace lz {

Program keepFrozenWeightsPlain(Program program) {
  constexpr size_t kLeastBytes = 128 << 10;
  const ValueIds memoryOf = memoryUnderReshapes(program);
  bool backward = false;
  for (const Instruction& instruction : program.instructions) {
    backward |= instruction.op == Op::Pause;
    if (!backward || instruction.op != Op::MatMul) continue;
    Value& weight = program.values[memoryOf[instruction.inputs[1]]];
    if (weight.type.bytes() >= kLeastBytes) weight.stable = false;
  }
  return program;
}

}  // namespace lz
