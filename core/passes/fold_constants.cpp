// Constant folding.
#include <algorithm>

#include "core/passes/passes.hpp"

namespace lz {

Program foldConstants(Program program, const Evaluator& evaluate) {
  // A cached plan keeps its constants, and a large one is often cheaper to recompute than to read.
  constexpr size_t kLargestFoldedBytes = 256 << 10;
  return foldConstants(std::move(program), evaluate, kLargestFoldedBytes);
}

Program foldConstants(Program program, const Evaluator& evaluate, size_t largestBytes) {
  std::vector<bool> known(program.values.size());
  for (size_t id = 0; id < known.size(); ++id) known[id] = static_cast<bool>(program.values[id].constant);

  ValueIds wanted;
  std::vector<bool> isWanted(known.size());
  const auto want = [&](ValueId id) {
    if (!known[id] || program.values[id].constant || isWanted[id]) return;
    isWanted[id] = true;
    wanted.push_back(id);
  };
  std::vector<Instruction> kept;
  std::vector<bool> folded;
  for (const Instruction& instruction : program.instructions) {
    const auto& [op, attributes, inputs, outputs, precision, partOf] = instruction;
    folded.push_back(op != Op::Pause && op != Op::CustomKernel && op != Op::Expand &&
                     std::all_of(inputs.begin(), inputs.end(), [&](ValueId id) { return known[id]; }) &&
                     std::all_of(outputs.begin(), outputs.end(),
                                 [&](ValueId id) { return program.typeOf(id).bytes() <= largestBytes; }));
    if (!folded.back()) {
      std::for_each(inputs.begin(), inputs.end(), want);
    } else if (op == Op::Reshape && program.values[inputs[0]].constant) {
      Value& view = program.values[outputs[0]];
      view.constant = program.values[inputs[0]].constant.reshaped(view.type.shape);
    }
    for (const ValueId output : outputs) known[output] = folded.back();
  }
  std::for_each(program.outputs.begin(), program.outputs.end(), want);
  for (const Update& update : program.updates) want(update.value);

  if (!wanted.empty()) {
    ValueIds noInputs;
    Program part = subProgram(program, producersOf(program), wanted, noInputs);
    for (const Instruction& instruction : part.instructions) {
      for (const ValueId output : instruction.outputs) part.values[output].constant = {};
    }
    std::vector<Tensor> results = evaluate(std::move(part));
    for (size_t i = 0; i < wanted.size(); ++i) program.values[wanted[i]].constant = std::move(results[i]);
  }
  for (size_t i = 0; i < folded.size(); ++i) {
    if (!folded[i]) kept.push_back(std::move(program.instructions[i]));
  }
  program.instructions = std::move(kept);
  return program;
}

}  // namespace lz
