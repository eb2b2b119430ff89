#include "express/import/graph_editor.hpp"

#include <algorithm>
#include <iterator>
#include <numeric>
#include <utility>

#include "express/model.hpp"
#include "lazulite/error.hpp"

namespace lz {

Program GraphEditor::rewrite(Program program, std::span<const Rule> rules) {
  std::vector<Instruction> instructions = std::exchange(program.instructions, {});
  ValueIds replacements(program.values.size());
  std::iota(replacements.begin(), replacements.end(), 0);
  GraphEditor graph(std::move(program));
  std::vector<Value>& values = graph.program_.values;
  for (Instruction& instruction : instructions) {
    for (ValueId& id : instruction.inputs) id = replacements[id];
    graph.add(instruction);
    const ValueId old = instruction.outputs[0];
    const ValueId replacement = graph.replacementFor(instruction, rules);
    if (replacement == kNoValue) continue;
    replacements[old] = replacement;
    if (graph.definition(replacement) != nullptr && values[replacement].name.empty()) {
      std::swap(values[replacement].name, values[old].name);
    }
  }
  for (ValueId& id : graph.program_.outputs) id = replacements[id];
  std::ranges::move(graph.instructions_, std::back_inserter(graph.program_.instructions));
  return std::move(graph.program_);
}

ValueId GraphEditor::replacementFor(const Instruction& instruction, std::span<const Rule> rules) {
  const ValueId old = instruction.outputs[0];
  for (const Rule rule : rules) {
    try {
      const ValueId found = rule(*this, instruction);
      // A number of a higher rank than the other operand adds axes, which its fused form would not.
      if (found != kNoValue && rankOf(found) == rankOf(old) && dtypeOf(found) == dtypeOf(old)) return found;
    } catch (const Interrupted&) {
      throw;
    } catch (const Error&) {
      // The op that the rule chose does not take these operands.
      continue;
    }
  }
  return kNoValue;
}

void GraphEditor::add(Instruction instruction) {
  sizes_.add(instruction);
  const Instruction& added = instructions_.emplace_back(std::move(instruction));
  definitions_.resize(program_.values.size());
  for (const ValueId id : added.outputs) definitions_[id] = &added;
}

ValueId GraphEditor::append(Op op, ValueIds operands, Attributes attributes) {
  const ValueId result = appendRecorded(program_, {op, std::move(attributes), std::move(operands)})[0];
  Instruction instruction = std::move(program_.instructions.back());
  program_.instructions.pop_back();
  add(std::move(instruction));
  return result;
}

ValueId GraphEditor::addNumber(double number, ValueId like) {
  return addConstant(Tensor::scalar(number, dtypeOf(like)));
}

const Instruction* GraphEditor::definition(ValueId id) const {
  return id != kNoValue && id < std::ssize(definitions_) ? definitions_[id] : nullptr;
}

const Instruction* GraphEditor::definition(ValueId id, Op op) const {
  const Instruction* found = definition(id);
  return found != nullptr && found->op == op && found->outputs[0] == id ? found : nullptr;
}

std::optional<double> GraphEditor::number(ValueId id) const {
  const Tensor& contents = program_.values[id].constant;
  if (!contents || contents.count() != 1) return {};
  return contents.item<double>();
}

// NOLINTNEXTLINE(misc-no-recursion): `depth` deep
bool GraphEditor::same(ValueId a, ValueId b, int depth) const {
  if (a == b) return true;
  const Instruction* first = definition(a);
  const Instruction* second = first != nullptr ? definition(b, first->op) : nullptr;
  if (depth == 0 || second == nullptr || first->outputs.size() != 1 ||
      infoOf(first->op).isRandom != nullptr || infoOf(first->op).opClass == OpClass::Staged ||
      first->attributes.hash() != second->attributes.hash() ||
      first->inputs.size() != second->inputs.size() || first->inputs.size() > 2) {
    return false;
  }
  for (size_t i = 0; i < first->inputs.size(); ++i) {
    if (!same(first->inputs[i], second->inputs[i], depth - 1)) return false;
  }
  return true;
}

}  // namespace lz
