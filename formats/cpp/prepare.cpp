#include "formats/cpp/prepare.hpp"

#include "core/message.hpp"
#include "core/passes/memory_passes.hpp"
#include "core/passes/passes.hpp"
#include "core/passes/rewrite.hpp"
#include "core/shape_math.hpp"
#include "express/apply.hpp"
#include "express/execution/lowering.hpp"
#include "express/graph/context.hpp"
#include "express/op_rules.hpp"
#include "formats/cpp/steps.hpp"
#include "lazulite/ops/reshape.hpp"

namespace lz::cpp {
namespace {

/// Attention, for one, becomes products around a softmax.
bool runsAsItsParts(Op op) {
  if (op == Op::Quantize || op == Op::Dequantize) return true;
  return infoOf(op).opClass == OpClass::Kernel && !hasPortableKernel(op) && rulesOf(op).decompose != nullptr;
}

std::vector<Tensor> evaluateWithRuntime(const Program& program) {
  const BuildAs scope(Precision::Float32, nullptr);
  VARPS values(program.values.size());
  for (size_t id = 0; id < values.size(); ++id) {
    if (program.values[id].constant) values[id] = literal(program.values[id].constant);
  }
  for (const Instruction& instruction : program.instructions) {
    VARPS operands;
    for (const ValueId id : instruction.inputs) operands.push_back(values[id]);
    const Shape& shape = program.typeOf(instruction.outputs[0]).shape;
    const VARPS results = instruction.op == Op::Reshape ? VARPS{reshape(operands[0], shape)}
                          : isRandom(instruction.op, instruction.attributes)
                              ? applyWithKey(instruction.op, {operands.begin(), operands.end() - 1},
                                             instruction.attributes, operands.back())
                              : applyAll(instruction.op, operands, instruction.attributes);
    for (size_t i = 0; i < results.size(); ++i) values[instruction.outputs[i]] = results[i];
  }
  VARPS outputs;
  for (const ValueId id : program.outputs) outputs.push_back(values[id]);
  values.clear();  // what is still held would be stored too
  return read(outputs);
}

Program foldWeights(Program program) {
  return removeDeadCode(foldConstants(removeDeadCode(std::move(program)), evaluateWithRuntime, SIZE_MAX));
}

/// Without a key that changes, every run would draw the same numbers.
void findFrozenDraws(const Program& program, Obstacles& obstacles) {
  const std::vector<bool> stable = stableValuesOf(program);
  for (const Instruction& instruction : program.instructions) {
    if (isRandom(instruction.op, instruction.attributes) && stable[instruction.inputs.back()]) {
      obstacles.insert(
          message(infoOf(instruction.op).name, " (outside a training step, or in a branch or loop)"));
    }
  }
}

ValueId appendPermuted(Program& program, ValueId id, const Shape& shape, const Ints& order) {
  const Type type{program.typeOf(id).dtype, permuted(shape, order)};
  return program.appendTyped(Op::Transpose, {{"order", order}}, {appendReshape(program, id, shape)}, type);
}

}  // namespace

Program arrangeConvolutionWeights(Program program) {
  Rewriter(program).run([&](Instruction& conv) {
    const bool isGradient = conv.op == Op::ConvWeightGradient;
    if (conv.op != Op::Conv && conv.op != Op::ConvInputGradient && !isGradient) return true;
    const ValueId weight = isGradient ? conv.outputs[0] : conv.inputs[1];
    const auto [dtype, shape] = Type(program.typeOf(weight));
    const int64_t taps = productOf(shape, 2, static_cast<int>(shape.size()));
    const int64_t groups = conv.attributes.integer("groups");
    conv.attributes = conv.attributes.with({"kernel", Ints(shape.begin() + 2, shape.end())});
    if (conv.op == Op::Conv) {
      conv.inputs[1] = appendPermuted(program, weight, {shape[0], shape[1], taps}, {2, 1, 0});
    } else if (conv.op == Op::ConvInputGradient) {
      conv.inputs[1] =
          appendPermuted(program, weight, {groups, shape[0] / groups, shape[1], taps}, {3, 1, 0, 2});
    } else {
      const Shape arranged = {taps, shape[1], shape[0]};
      const ValueId gradient = program.appendTyped(conv.op, conv.attributes, conv.inputs, {dtype, arranged});
      conv = {Op::Reshape, {}, {appendPermuted(program, gradient, arranged, {2, 1, 0})}, {weight}};
    }
    return true;
  });
  return program;
}

Program prepare(Program program, Obstacles& obstacles) {
  program = simplify(removeDeadCode(inlineComposites(std::move(program), runsAsItsParts)));
  findFrozenDraws(program, obstacles);
  program = foldWeights(mergeCommonExpressions(std::move(program)));
  program = foldWeights(foldChannelScales(narrowToSlices(std::move(program))));
  program = foldWeights(arrangeConvolutionWeights(propagateLayouts(std::move(program))));
  program = removeDeadCode(contractMultiplyAdds(removeDeadCode(attachEpilogues(std::move(program)))));
  return fuseElementwise(removeDeadCode(recomputeActivations(std::move(program))), true);
}

}  // namespace lz::cpp
