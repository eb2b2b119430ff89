#include "express/execution/lowering.hpp"

#include <unordered_map>

#include "core/message.hpp"
#include "core/passes/rewrite.hpp"
#include "express/apply.hpp"
#include "express/execution/capture.hpp"
#include "express/graph/context.hpp"
#include "express/graph/formula.hpp"
#include "express/op_rules.hpp"

namespace lz {
namespace {

struct Decompositions {
  /// Repeated layers decompose once.
  std::unordered_map<Digest, Program, DigestHash> bodies;
  bool (*isReplaced)(Op);
};

bool isComposite(Op op) { return op == Op::Call || infoOf(op).opClass == OpClass::Composite; }

// NOLINTBEGIN(misc-no-recursion): as deep as composite ops nest
Program inlineAll(Program program, Decompositions& known);

const Program& decompositionOf(const Instruction& instruction, const Program& outer, Decompositions& known) {
  Hasher hasher;
  hasher.add(instruction.op, instruction.attributes.hash(), instruction.precision);
  for (const ValueId id : instruction.inputs) hasher.addType(outer.typeOf(id));
  const Digest key = hasher.digest();
  if (const auto found = known.bodies.find(key); found != known.bodies.end()) return found->second;

  const BuildAs scope(instruction.precision, context().executor);
  VARPS operands;
  for (const ValueId id : instruction.inputs) operands.push_back(placeholder(outer.typeOf(id), true));
  const VARPS results = rulesOf(instruction.op).decompose(operands, instruction.attributes);
  for (size_t i = 0; i < instruction.outputs.size(); ++i) {
    const Type& promised = outer.typeOf(instruction.outputs[i]);
    if (i >= results.size() || declaredType(results[i]) != promised) {
      fail(infoOf(instruction.op).name, ": its decomposition does not give output ", i, " as ", promised);
    }
  }
  return known.bodies.emplace(key, inlineAll(programOver(operands, results), known)).first->second;
}

Program inlineAll(Program program, Decompositions& known) {
  Rewriter rewriter(program);
  rewriter.run([&](const Instruction& outer) {
    if (!isComposite(outer.op) && !known.isReplaced(outer.op)) return true;
    const Program& body = decompositionOf(outer, program, known);
    ValueIds ids(body.values.size(), kNoValue);
    for (size_t i = 0; i < body.inputs.size(); ++i) ids[body.inputs[i]] = outer.inputs[i];
    const auto idOf = [&](ValueId inner) {
      if (ids[inner] == kNoValue) ids[inner] = program.addValue(body.values[inner]);
      return ids[inner];
    };
    for (Instruction instruction : body.instructions) {
      for (ValueId& id : instruction.inputs) id = idOf(id);
      for (ValueId& id : instruction.outputs) id = idOf(id);
      if (outer.op != Op::Call) instruction.partOf = outer.op;
      program.instructions.push_back(std::move(instruction));
    }
    for (size_t i = 0; i < outer.outputs.size(); ++i)
      rewriter.replace(outer.outputs[i], idOf(body.outputs[i]));
    return false;
  });
  return program;
}
// NOLINTEND(misc-no-recursion)

}  // namespace

Program programOver(const VARPS& placeholders, const VARPS& roots) {
  VARPS values = roots;
  for (VARP& value : values) value = currentValue(value);
  values.insert(values.end(), placeholders.begin(), placeholders.end());
  const Capture capture(values, Capture::Purpose::Lowering);
  Program program = capture.toProgram();
  for (size_t i = 0; i < capture.leaves().size(); ++i) {
    const Capture::Leaf& leaf = capture.leaves()[i];
    Value& value = program.values[program.inputs[i]];
    value.stable = false;
    if (leaf.storage) value.constant = Tensor(value.type, leaf.storage);
  }
  program.inputs.assign(program.outputs.begin() + std::ssize(roots), program.outputs.end());
  program.outputs.resize(roots.size());
  return program;
}

Program inlineComposites(Program program) {
  return inlineComposites(std::move(program), [](Op) { return false; });
}

Program inlineComposites(Program program, bool (*isReplaced)(Op)) {
  Decompositions known{{}, isReplaced};
  return inlineAll(std::move(program), known);
}

}  // namespace lz
