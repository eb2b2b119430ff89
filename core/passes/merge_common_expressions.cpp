// Common sub-expressions. Gradient rules lean on it: they recompute forward values freely.
#include <algorithm>
#include <cstring>
#include <unordered_map>

#include "core/hash.hpp"
#include "core/passes/passes.hpp"
#include "core/passes/rewrite.hpp"

namespace lz {

Program mergeCommonExpressions(Program program) {
  constexpr size_t kHashedBytes = 1024;
  Rewriter rewriter(program);
  Hasher hasher;
  std::unordered_map<Digest, ValueId, DigestHash> constants;
  for (ValueId id = 0; id < static_cast<ValueId>(program.values.size()); ++id) {
    const Tensor& constant = program.values[id].constant;
    if (!constant || constant.count() == 0) continue;  // an empty one may have no memory to compare
    hasher.clear();
    hasher.addType(constant.type());
    hasher.add(hashBytes(constant.data(), std::min(constant.bytes(), kHashedBytes)));
    const ValueId first = constants.try_emplace(hasher.digest(), id).first->second;
    const void* other = program.values[first].constant.data();
    if (other == constant.data() || std::memcmp(other, constant.data(), constant.bytes()) == 0) {
      rewriter.replace(id, first);
    }
  }

  std::unordered_map<Digest, size_t, DigestHash> seen(program.instructions.size());
  rewriter.run([&](const Instruction& instruction) {
    if (instruction.op == Op::Pause || instruction.op == Op::CustomKernel) return true;
    hasher.clear();
    hasher.add(instruction.op, instruction.attributes.hash(), instruction.precision);
    hasher.addType(program.typeOf(instruction.outputs[0]));
    for (const ValueId input : instruction.inputs) hasher.add(input);
    const auto [first, isNew] = seen.try_emplace(hasher.digest(), program.instructions.size());
    for (size_t i = 0; !isNew && i < instruction.outputs.size(); ++i) {
      rewriter.replace(instruction.outputs[i], program.instructions[first->second].outputs[i]);
    }
    return isNew;
  });
  return program;
}

}  // namespace lz
