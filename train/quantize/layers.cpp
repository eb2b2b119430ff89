#include "train/quantize/layers.hpp"

#include "express/import/stored_tensors.hpp"

namespace lz {

GraphIndex::GraphIndex(const Model& model, const ModelGraph& graph)
    : program(graph.program), producers_(producersOf(program)), uses_(useCountsOf(program)) {
  for (size_t i = 0; i < graph.slots.size(); ++i)
    slots_[program.inputs[graph.inputCount() + i]] = &model.slots[graph.slots[i]];
}

const Instruction* GraphIndex::producer(ValueId id) const {
  return producers_[id] < 0 ? nullptr : &program.instructions[producers_[id]];
}

const Instruction* GraphIndex::producer(ValueId id, Op op) const {
  const Instruction* found = producer(id);
  return found && found->op == op ? found : nullptr;
}

const ModelSlot* GraphIndex::slot(ValueId id) const {
  const auto found = slots_.find(id);
  return found == slots_.end() ? nullptr : found->second;
}

const ModelSlot* GraphIndex::weightOf(const Instruction& instruction) const {
  const bool isProduct = instruction.op == Op::MatMul && !instruction.attributes.flag("transpose_a") &&
                         program.typeOf(instruction.inputs[1]).rank() == 2;
  if ((!isProduct && instruction.op != Op::Conv) ||
      program.typeOf(instruction.inputs[0]).dtype != DType::Float32)
    return nullptr;
  const Instruction* turn = isProduct ? producer(instruction.inputs[1], Op::Transpose) : nullptr;
  return slot(turn ? turn->inputs[0] : instruction.inputs[1]);
}

StaticRounding staticRoundingOf(const Model& model, const ModelGraph& graph, const SlotNames& weights) {
  const GraphIndex index(model, graph);
  const std::vector<bool> fromData = valuesFromData(graph.program, graph.inputCount());
  StaticRounding rounding;
  const auto add = [&](ValueId id, const RangeKey& key, bool forAll) {
    const auto [entry, isNew] = rounding.tensors.try_emplace(id, RoundedTensor{key, forAll});
    entry->second.forAll |= forAll;
    if (isNew) rounding.measured.emplace(key, id);
    return entry->second.range;
  };
  std::map<std::string, int> turns;
  // A convolution's result, also after its bias and batch norm.
  std::map<ValueId, RangeKey> results;
  for (const Instruction& instruction : graph.program.instructions) {
    const ValueIds& in = instruction.inputs;
    const ModelSlot* weight = index.weightOf(instruction);
    if (weight && weights.contains(weight->name)) {
      const int turn = turns[weight->name]++;
      const bool convolves = instruction.op == Op::Conv;
      const RangeKey range = add(in[0], {weight->name, turn}, convolves && index.producer(in[0]));
      if (convolves) results[instruction.outputs[0]] = {weight->name, turn, true};
      // Rounding before a maximum gives what rounding after it does.
      for (const Instruction* step = index.producer(in[0]); step && index.uses(step->inputs[0]) == 1;
           step = index.producer(step->inputs[0])) {
        if (step->op != Op::MaxPool && infoOf(step->op).opClass != OpClass::View) break;
        if (!convolves && index.uses(in[0]) > 1) break;  // its other readers keep their floats
        if (step->op == Op::MaxPool && index.uses(step->outputs[1]) == 0) add(step->inputs[0], range, true);
      }
    }
    if (instruction.op != Op::Add && instruction.op != Op::BatchNorm) continue;
    for (const size_t side : {0, 1}) {
      const auto found = results.find(in[side]);
      if (found == results.end() || index.uses(in[side]) != 1) continue;
      if (fromData[in[1 - side]]) {
        add(in[side], found->second, true);
      } else {
        results[instruction.outputs[0]] = found->second;
      }
    }
  }
  return rounding;
}

}  // namespace lz
