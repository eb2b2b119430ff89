#include "core/program.hpp"

#include <algorithm>
#include <numeric>
#include <unordered_map>
#include <unordered_set>

#include "core/hash.hpp"
#include "core/message.hpp"

namespace lz {

ValueId Program::addValue(Value value) {
  values.push_back(std::move(value));
  return static_cast<ValueId>(values.size() - 1);
}

ValueId Program::addInput(Type type, std::string name) {
  inputs.push_back(addValue({.type = std::move(type), .name = std::move(name)}));
  return inputs.back();
}

ValueId Program::addConstant(Tensor contents) {
  Type type = contents.type();
  return addValue({.type = std::move(type), .constant = std::move(contents)});
}

ValueIds Program::append(Op op, Attributes attributes, ValueIds operands, Precision precision) {
  std::vector<const Type*> operandTypes;
  operandTypes.reserve(operands.size());
  for (const ValueId operand : operands) operandTypes.push_back(&typeOf(operand));
  ValueIds results;
  for (Type& type : inferTypes(op, attributes, operandTypes)) results.push_back(addValue({std::move(type)}));
  instructions.push_back({op, std::move(attributes), std::move(operands), results, precision});
  return results;
}

ValueId Program::appendTyped(Op op, Attributes attributes, ValueIds operands, Type type) {
  const ValueId result = addValue({std::move(type)});
  instructions.push_back({op, std::move(attributes), std::move(operands), {result}});
  return result;
}

std::vector<int> producersOf(const Program& program) {
  std::vector<int> producers(program.values.size(), -1);
  for (size_t i = 0; i < program.instructions.size(); ++i) {
    for (const ValueId output : program.instructions[i].outputs) producers[output] = static_cast<int>(i);
  }
  return producers;
}

std::vector<int> useCountsOf(const Program& program) {
  std::vector<int> uses(program.values.size());
  for (const Instruction& instruction : program.instructions) {
    for (const ValueId input : instruction.inputs) ++uses[input];
  }
  for (const ValueId output : program.outputs) ++uses[output];
  for (const Update& update : program.updates) ++uses[update.value];
  return uses;
}

ValueIds memoryUnderReshapes(const Program& program) {
  ValueIds memory(program.values.size());
  std::iota(memory.begin(), memory.end(), 0);
  for (const Instruction& instruction : program.instructions) {
    if (instruction.op == Op::Reshape) memory[instruction.outputs[0]] = memory[instruction.inputs[0]];
  }
  return memory;
}

std::vector<bool> stableValuesOf(const Program& program) {
  std::vector<bool> stable(program.values.size());
  for (size_t id = 0; id < stable.size(); ++id) {
    stable[id] = program.values[id].stable || program.values[id].constant;
  }
  for (const Instruction& instruction : program.instructions) {
    // A user's kernel need not give the same result twice.
    const bool fromStable = instruction.op != Op::CustomKernel && instruction.op != Op::Pause &&
                            std::all_of(instruction.inputs.begin(), instruction.inputs.end(),
                                        [&](ValueId id) { return stable[id]; });
    for (const ValueId output : instruction.outputs) stable[output] = fromStable;
  }
  return stable;
}

Program subProgram(const Program& program, const std::vector<int>& producers, const ValueIds& outputs,
                   ValueIds& inputsUsed) {
  std::vector<int> needed;
  std::unordered_set<int> seen;
  for (ValueIds pending = outputs; !pending.empty();) {
    const int producer = producers[pending.back()];
    pending.pop_back();
    if (producer < 0 || !seen.insert(producer).second) continue;
    needed.push_back(producer);
    const ValueIds& operands = program.instructions[producer].inputs;
    pending.insert(pending.end(), operands.begin(), operands.end());
  }
  std::sort(needed.begin(), needed.end());

  Program part;
  std::unordered_map<ValueId, ValueId> renamed;
  const auto rename = [&](ValueId& id) {
    const auto [entry, isNew] = renamed.try_emplace(id);
    if (isNew) entry->second = part.addValue(program.values[id]);
    if (isNew && producers[id] < 0 && !program.values[id].constant) {
      part.inputs.push_back(entry->second);
      inputsUsed.push_back(id);
    }
    id = entry->second;
  };
  for (const int index : needed) {
    Instruction& copy = part.instructions.emplace_back(program.instructions[index]);
    std::for_each(copy.inputs.begin(), copy.inputs.end(), rename);
    std::for_each(copy.outputs.begin(), copy.outputs.end(), rename);
  }
  part.outputs = outputs;
  std::for_each(part.outputs.begin(), part.outputs.end(), rename);
  return part;
}

uint64_t hashOf(const Program& program) {
  Hasher hasher;
  const auto addList = [&](const ValueIds& ids) {
    hasher.add(ids.size());
    for (const ValueId id : ids) hasher.add(id);
  };
  for (const Value& value : program.values) {
    hasher.addType(value.type);
    hasher.add(value.constant ? hashBytes(value.constant.data(), value.constant.bytes()) : 0);
  }
  for (const Instruction& instruction : program.instructions) {
    hasher.add(instruction.op, instruction.attributes.hash(), instruction.precision);
    addList(instruction.inputs);
    addList(instruction.outputs);
  }
  addList(program.inputs);
  addList(program.outputs);
  for (const Update& update : program.updates) hasher.add(update.input, update.value);
  return hasher.digest().low;
}

std::string labelOf(const Instruction& instruction) {
  if (instruction.op != Op::Fused) return std::string(infoOf(instruction.op).name);
  std::string label;
  for (const Instruction& inner : instruction.attributes.program("body")->instructions) {
    label += message(label.empty() ? "" : "+", infoOf(inner.op).name);
  }
  return label;
}

}  // namespace lz
