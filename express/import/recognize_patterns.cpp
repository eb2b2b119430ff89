// The list of patterns, and the small ones that put a graph into the form that the others expect.
#include <array>

#include "express/import/passes.hpp"

namespace lz {
namespace {

/// `x ** 2` and `x ** 3` as products.
ValueId recognizeSmallPower(GraphEditor& graph, const Instruction& instruction) {
  if (instruction.op != Op::Pow) return kNoValue;
  const ValueId x = instruction.inputs[0];
  const std::optional<double> power = graph.number(instruction.inputs[1]);
  if (power != 2 && power != 3) return kNoValue;
  const ValueId square = graph.append(Op::Multiply, {x, x});
  return power == 2 ? square : graph.append(Op::Multiply, {square, x});
}

/// ReLU6 is exported as a clip, whose gradient would also need the input.
ValueId recognizeRelu6(GraphEditor& graph, const Instruction& instruction) {
  const Attributes& bounds = instruction.attributes;
  if (instruction.op != Op::Clamp || !bounds.flag("closed") || bounds.real("low") != 0 ||
      bounds.real("high") != 6) {
    return kNoValue;
  }
  return graph.append(Op::Clamp, instruction.inputs, bounds.with({"closed", false}));
}

/// A product with a transposed matrix, as `linear` gives it.
ValueId recognizeLinear(GraphEditor& graph, const Instruction& instruction) {
  if (instruction.op != Op::MatMul) return kNoValue;
  const Instruction* transpose = graph.definition(instruction.inputs[1], Op::Transpose);
  if (transpose == nullptr || transpose->attributes.ints("order") != Ints{1, 0} ||
      graph.definition(transpose->inputs[0]) != nullptr) {
    return kNoValue;
  }
  return graph.append(
      Op::MatMul, {instruction.inputs[0], transpose->inputs[0]},
      instruction.attributes.with({"transpose_b", !instruction.attributes.flag("transpose_b")}));
}

}  // namespace

Program recognizePatterns(Program program) {
  constexpr std::array<GraphEditor::Rule, 7> kRules = {
      recognizeSmallPower, recognizeRelu6,  recognizeActivation, recognizeNorm,
      recognizeAttention,  recognizeRotary, recognizeLinear};
  return GraphEditor::rewrite(std::move(program), kRules);
}

}  // namespace lz
