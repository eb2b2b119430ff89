// Dead-code removal.
#include <algorithm>

#include "core/passes/passes.hpp"

namespace lz {

Program removeDeadCode(Program program) {
  std::vector<bool> live(program.values.size());
  for (const ValueId output : program.outputs) live[output] = true;
  for (const Update& update : program.updates) live[update.value] = true;
  for (auto instruction = program.instructions.rbegin(); instruction != program.instructions.rend();
       ++instruction) {
    const ValueIds& outputs = instruction->outputs;
    if (instruction->op == Op::Pause ||
        std::any_of(outputs.begin(), outputs.end(), [&](ValueId id) { return live[id]; })) {
      for (const ValueId input : instruction->inputs) live[input] = true;
    } else {
      instruction->op = Op::Count;
    }
  }
  std::erase_if(program.instructions, [](const Instruction& dead) { return dead.op == Op::Count; });
  return program;
}

}  // namespace lz
