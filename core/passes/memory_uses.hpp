// Who reads each value's memory, under whatever shape. `memoryOf` is what `memoryUnderReshapes` gives.
#pragma once

#include "core/program.hpp"

namespace lz {

/// How often outputs, updates and instructions other than reshapes use it.
inline std::vector<int> memoryUseCountsOf(const Program& program, const ValueIds& memoryOf) {
  std::vector<int> uses(program.values.size());
  for (const Instruction& instruction : program.instructions) {
    if (instruction.op == Op::Reshape) continue;
    for (const ValueId input : instruction.inputs) ++uses[memoryOf[input]];
  }
  for (const ValueId output : program.outputs) ++uses[memoryOf[output]];
  for (const Update& update : program.updates) ++uses[memoryOf[update.value]];
  return uses;
}

/// Whether it is the next contents of an input.
inline std::vector<bool> updatingMemoryOf(const Program& program, const ValueIds& memoryOf) {
  std::vector<bool> updates(program.values.size());
  for (const Update& update : program.updates) updates[memoryOf[update.value]] = true;
  return updates;
}

}  // namespace lz
