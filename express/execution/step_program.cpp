#include "express/execution/step_program.hpp"

#include <algorithm>

#include "backend/observers.hpp"
#include "core/message.hpp"
#include "core/passes/passes.hpp"
#include "express/apply.hpp"
#include "express/execution/lowering.hpp"
#include "express/graph/backpropagate.hpp"
#include "express/graph/context.hpp"
#include "lazulite/ops/creation.hpp"

namespace lz {
namespace {

/// The forward pass once more, over placeholders, so that no rule can see this step's data.
VARPS rebuild(const Capture& forward, const Program& program, const VARPS& inputs) {
  VARPS variables(program.values.size());
  for (size_t i = 0; i < program.inputs.size(); ++i) variables[program.inputs[i]] = inputs[i];
  for (size_t i = 0; i < program.instructions.size(); ++i) {
    const Instruction& instruction = program.instructions[i];
    VARPS operands;
    Types types;
    for (const ValueId id : instruction.inputs) operands.push_back(variables[id]);
    for (const ValueId id : instruction.outputs) types.push_back(program.typeOf(id));
    const NodePtr node =
        makeNode(instruction.op, Role::Value, operands, instruction.attributes, std::move(types));
    node->precision = instruction.precision;
    for (int index = 0; index < node->outputCount; ++index) {
      node->output(index).tracked = forward.nodes()[i]->output(index).tracked;
      variables[instruction.outputs[index]] = {node, index};
    }
  }
  VARPS outputs;
  for (const ValueId id : program.outputs) outputs.push_back(variables[id]);
  return outputs;
}

VARP pauseAfter(const VARPS& results) {
  return {makeNode(Op::Pause, Role::Value, results, {}, {{DType::Bool, {0}}}), 0};
}

std::vector<TargetUpdate> differentiate(const VARP& loss, const VARPS& inputs, const Capture& forward,
                                        const StepRequest& request, const StepLayout& layout,
                                        CachedPlan& entry) {
  VARPS xs;
  for (const StepLayout::Target& target : layout.targets) {
    for (const int version : target.versions) xs.push_back(inputs[version]);
  }
  // To ask for a spent leaf's gradient shows whether the loss depends on it.
  const size_t firstSpent = xs.size();
  for (size_t i = 0; i < forward.leaves().size(); ++i) {
    if (forward.leaves()[i].node->spent) xs.push_back(inputs[i]);
  }
  const VARPS gradients = loss ? backpropagate({loss}, {onesLike(loss)}, xs) : VARPS();
  for (size_t i = firstSpent; i < gradients.size(); ++i) {
    if (gradients[i]) failAlreadyStepped();
  }

  std::vector<TargetUpdate> updates;
  entry.trainedLeaves.resize(forward.leaves().size());
  auto gradient = gradients.begin();
  for (const StepLayout::Target& target : layout.targets) {
    TargetUpdate update{.index = target.index, .parameter = inputs[target.inputs[0]]};
    for (const int version : target.versions) {
      if (*gradient)
        update.gradient = update.gradient ? apply(Op::Add, {update.gradient, *gradient}) : *gradient;
      entry.trainedLeaves[version] = !!*gradient++;
    }
    if (!update.gradient && !request.targets[target.index].always) continue;
    const size_t stateCount = request.targets[target.index].state.size();
    for (size_t i = 1; i < target.inputs.size(); ++i) {
      (i <= stateCount ? update.state : update.operands).push_back(inputs[target.inputs[i]]);
    }
    entry.participants.push_back(target.index);
    updates.push_back(std::move(update));
  }
  if (loss && std::none_of(gradients.begin(), gradients.end(), [](const VARP& found) { return !!found; })) {
    fail("step: the loss does not depend on any trainable parameter of this optimizer");
  }
  return updates;
}

}  // namespace

Program stepProgram(const Capture& forward, const StepRequest& request, const StepLayout& layout,
                    CachedPlan& entry) {
  const BuildAs scope(Precision::Float32, nullptr);
  const Program forwardProgram = forward.toProgram();
  VARPS inputs;
  for (const Capture::Leaf& leaf : forward.leaves()) {
    const Output& output = leaf.node->output(leaf.index);
    inputs.push_back(placeholder(output.type, output.tracked));
  }
  for (const VARP& extra : layout.extraInputs) inputs.push_back(placeholder(declaredType(extra), false));

  VARPS roots = rebuild(forward, forwardProgram, inputs);
  const size_t resultCount = roots.size();
  const VARP loss = roots.empty() ? VARP() : roots[0];
  roots.push_back(pauseAfter(roots));
  const std::vector<TargetUpdate> before = differentiate(loss, inputs, forward, request, layout, entry);
  roots.push_back(pauseAfter({}));  // marks where the updates begin
  std::vector<TargetUpdate> after = before;
  request.update(after);

  VARPS overwritten;
  const auto noteUpdate = [&](const VARP& old, const VARP& next) {
    if (next.isSame(old)) return;
    if (declaredType(next) != declaredType(old)) {
      fail<ShapeError>("step: the update of a ", declaredType(old), " is a ", declaredType(next));
    }
    overwritten.push_back(old);
    roots.push_back(next);
  };
  for (size_t i = 0; i < before.size(); ++i) {
    noteUpdate(before[i].parameter, after.at(i).parameter);
    for (size_t k = 0; k < before[i].state.size(); ++k) noteUpdate(before[i].state[k], after[i].state.at(k));
  }
  roots.insert(roots.end(), overwritten.begin(), overwritten.end());

  Program program = programOver(inputs, roots);
  for (size_t i = 0; i < forwardProgram.inputs.size(); ++i) {
    program.values[program.inputs[i]].stable = forwardProgram.values[forwardProgram.inputs[i]].stable;
  }
  for (size_t i = resultCount + 2; i < resultCount + 2 + overwritten.size(); ++i) {
    program.updates.push_back({program.outputs[i + overwritten.size()], program.outputs[i]});
    program.values[program.updates.back().input].stable = false;
  }
  const int marker = producersOf(program)[program.outputs[resultCount + 1]];
  program.instructions.erase(program.instructions.begin() + marker);
  program.outputs.resize(resultCount);
  // The NaN check must have seen every gradient before the first write.
  if (observers().checksForNan) return program;
  return scheduleUpdates(std::move(program), marker);
}

}  // namespace lz
