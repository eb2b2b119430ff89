#include "core/passes/read_narrow_weights.hpp"

#include "core/passes/rewrite.hpp"

namespace lz {
namespace {

void multiplyByCodes(Rewriter& rewriter, const Program& program, Instruction& product) {
  ValueId weight = product.inputs[1];
  if (program.typeOf(weight).rank() != 2 || product.attributes.flag("transpose_a")) return;
  bool transposed = product.attributes.flag("transpose_b");
  while (const Instruction* turn = rewriter.producer(weight, Op::Transpose)) {
    transposed ^= turn->attributes.ints("order") != Ints{0, 1};
    weight = turn->inputs[0];
  }
  const Instruction* unpack = rewriter.producer(weight, Op::UnpackWeight);
  if (unpack == nullptr) return;
  product.op = Op::PackedMatMul;
  product.attributes = {{"transposed", transposed != unpack->attributes.flag("transposed")}};
  product.inputs.pop_back();
  product.inputs.insert(product.inputs.end(), unpack->inputs.begin(), unpack->inputs.end());
}

void lookUpCodes(Rewriter& rewriter, Program& program, Instruction& lookup) {
  const Instruction* unpack = rewriter.producer(lookup.inputs[0], Op::UnpackWeight);
  if (unpack == nullptr || unpack->attributes.flag("transposed") || lookup.attributes.integer("axis") != 0 ||
      program.typeOf(lookup.inputs[0]).rank() < 2 ||
      program.typeOf(unpack->inputs.back()).rank() != program.typeOf(lookup.inputs[0]).rank()) {
    return;
  }
  ValueIds parts = unpack->inputs;
  for (ValueId& part : parts) part = program.append(Op::Take, lookup.attributes, {part, lookup.inputs[1]})[0];
  lookup.op = Op::UnpackWeight;
  lookup.attributes = {};
  lookup.inputs = std::move(parts);
}

}  // namespace

Program readNarrowWeights(Program program) {
  const auto unpacks = [](const Instruction& instruction) { return instruction.op == Op::UnpackWeight; };
  if (std::ranges::none_of(program.instructions, unpacks)) return program;
  Rewriter rewriter(program);
  rewriter.run([&](Instruction& instruction) {
    if (instruction.op == Op::MatMul) multiplyByCodes(rewriter, program, instruction);
    if (instruction.op == Op::Take) lookUpCodes(rewriter, program, instruction);
    return true;
  });
  return program;
}

}  // namespace lz
