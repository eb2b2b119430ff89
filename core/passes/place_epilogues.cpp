// Small fused ops, such as a batch norm's scale, often stand between a contraction and its reader.
#include <algorithm>

#include "core/passes/fusion_group.hpp"
#include "core/passes/passes.hpp"

namespace lz {

Program placeEpilogues(Program program) {
  constexpr size_t kFarthestMove = 24;
  std::vector<bool> isUpdate(program.values.size());
  for (const Update& update : program.updates) isUpdate[update.value] = true;

  std::vector<Instruction>& list = program.instructions;
  for (size_t head = list.size(); head-- > 0;) {
    if (!takesEpilogue(list[head].op)) continue;
    const ValueId result = list[head].outputs[0];
    for (size_t next = head + 1; next < std::min(list.size(), head + kFarthestMove); ++next) {
      const Instruction& other = list[next];
      if (other.op != Op::Fused && other.op != Op::Reshape) break;
      if (std::find(other.inputs.begin(), other.inputs.end(), result) != other.inputs.end()) {
        const auto start = list.begin() + static_cast<ptrdiff_t>(head);
        if (other.op == Op::Fused) std::rotate(start, start + 1, list.begin() + static_cast<ptrdiff_t>(next));
        break;
      }
      // An update may overwrite what the contraction reads.
      if (std::any_of(other.outputs.begin(), other.outputs.end(), [&](ValueId id) { return isUpdate[id]; }))
        break;
    }
  }
  return program;
}

}  // namespace lz
