#include "core/passes/keep_sequences_together.hpp"

#include <algorithm>

#include "core/passes/rewrite.hpp"
#include "core/passes/row_wise.hpp"
#include "core/recurrence.hpp"

namespace lz {
namespace {

Type withFirstAxesSwapped(Type type) {
  std::swap(type.shape[0], type.shape[1]);
  return type;
}

ValueId appendSwap(Program& program, ValueId id) {
  return program.appendTyped(Op::Transpose, {{"order", Ints{1, 0, 2}}}, {id},
                             withFirstAxesSwapped(program.typeOf(id)));
}

/// The biases' sums and the product that give the gates, the last first. Empty if they come otherwise.
std::vector<Instruction> projectionOf(ValueId gates, const Program& program, Rewriter& rewriter) {
  std::vector<Instruction> steps;
  while (const Instruction* sum = rewriter.producer(gates, Op::Add)) {
    if (program.typeOf(sum->inputs[1]).rank() > 1) return {};
    gates = steps.emplace_back(*sum).inputs[0];
  }
  const Instruction* product = rewriter.producer(gates, Op::MatMul);
  if (product == nullptr || !isRowProduct(program, *product) || program.typeOf(gates).rank() != 3) return {};
  steps.push_back(*product);
  return steps;
}

}  // namespace

Program keepSequencesTogether(Program program) {
  if (std::ranges::count(program.instructions, Op::FusedRecurrent, &Instruction::op) == 0) return program;
  const std::vector<int> uses = useCountsOf(program);
  Rewriter rewriter(program);
  rewriter.run([&](Instruction& layer) {
    if (layer.op != Op::FusedRecurrent || uses[layer.outputs[Recurrence::kAllStates]] > 0 ||
        uses[layer.outputs[Recurrence::kAllSaved]] > 0 || program.typeOf(layer.inputs[0]).shape[1] == 1) {
      return true;
    }
    std::vector<Instruction> steps = projectionOf(layer.inputs[Recurrence::kGates], program, rewriter);
    const auto isShared = [&](const Instruction& step) { return uses[step.outputs[0]] > 1; };
    if (steps.empty() || std::ranges::any_of(steps, isShared)) return true;

    ValueId rows = appendSwap(program, steps.back().inputs[0]);
    for (auto step = steps.rbegin(); step != steps.rend(); ++step) {
      step->inputs[0] = rows;
      rows = step->outputs[0] = program.addValue({withFirstAxesSwapped(program.typeOf(step->outputs[0]))});
      program.instructions.push_back(*step);
    }
    const ValueId output = layer.outputs[Recurrence::kOutput];
    layer.inputs[Recurrence::kGates] = rows;
    layer.outputs[Recurrence::kOutput] = program.addValue({withFirstAxesSwapped(program.typeOf(output))});
    layer.attributes = layer.attributes.with({kBySequence, true});
    program.instructions.push_back(layer);
    rewriter.replace(output, appendSwap(program, layer.outputs[Recurrence::kOutput]));
    return false;
  });
  return program;
}

}  // namespace lz
