// Takes arithmetic on weights alone, such as a folded batch norm, out of the run.
#include <algorithm>

#include "core/passes/passes.hpp"

namespace lz {

Program hoistStableValues(Program program, std::vector<Hoisted>& hoisted) {
  // Each hoisted value has a program of its own, so what several share is copied. This bounds the copies.
  constexpr int kMostInstructions = 64;
  const std::vector<bool> stable = stableValuesOf(program);
  const std::vector<int> producers = producersOf(program);
  std::vector<int> treeSize(program.values.size());
  const ValueIds memoryOf = memoryUnderReshapes(program);
  // An output needs a tensor of its own.
  std::vector<bool> considered(program.values.size());
  for (const ValueId output : program.outputs) considered[memoryOf[output]] = true;
  for (const Update& update : program.updates) considered[memoryOf[update.value]] = true;

  const auto hoist = [&](ValueId id, Op reader) {
    if (producers[id] < 0 || considered[id] || treeSize[id] > kMostInstructions) return;
    considered[id] = true;
    if (program.instructions[producers[id]].outputs.size() != 1) return;
    Hoisted candidate{.value = id};
    candidate.program = subProgram(program, producers, {id}, candidate.sources);
    // Keeping it must not cost more memory than the weight that it comes from. Narrow weights of kernels
    // that read only floats are the exception: they would be widened and arranged in every run.
    const bool isArranged =
        reader == Op::Conv || reader == Op::ConvInputGradient || reader == Op::FusedRecurrent;
    const auto widens = [](const Instruction& step) {
      return step.op == Op::UnpackWeight || step.op == Op::Dequantize;
    };
    if ((isArranged && std::ranges::any_of(candidate.program.instructions, widens)) ||
        std::any_of(candidate.sources.begin(), candidate.sources.end(), [&](ValueId source) {
          return program.typeOf(source).bytes() >= program.typeOf(id).bytes();
        })) {
      hoisted.push_back(std::move(candidate));
    }
  };

  for (const Instruction& instruction : program.instructions) {
    if (instruction.op == Op::Pause) continue;
    int size = 1;
    for (const ValueId input : instruction.inputs) {
      size = std::min(size + treeSize[input], kMostInstructions + 1);
      if (stable[input] && !stable[instruction.outputs[0]]) hoist(memoryOf[input], instruction.op);
    }
    for (const ValueId output : instruction.outputs) treeSize[output] = size;
  }

  for (const Hoisted& value : hoisted) {
    program.values[value.value].stable = true;
    program.instructions[producers[value.value]].op = Op::Count;
  }
  std::erase_if(program.instructions, [](const Instruction& taken) { return taken.op == Op::Count; });
  return program;
}

}  // namespace lz
