// Folds what depends only on constants and on fixed dimensions.
#include <algorithm>
#include <array>

#include "core/supplied_attributes.hpp"
#include "express/apply.hpp"
#include "express/import/passes.hpp"

namespace lz {
namespace {

/// Larger results are left to plans, so that a mask is not stored in place of the few ops that make it.
constexpr int64_t kMostFoldedElements = 64;

ValueId foldSizes(GraphEditor& graph, const Instruction& instruction) {
  Tensor contents = graph.sizes().knownContentsOf(instruction.outputs[0]);
  return contents ? graph.addConstant(std::move(contents)) : kNoValue;
}

ValueId foldConstants(GraphEditor& graph, const Instruction& instruction) {
  const OpInfo& info = infoOf(instruction.op);
  const Size count = graph.sizes().countOf(instruction.outputs[0]);
  if (instruction.outputs.size() != 1 || info.isRandom != nullptr || info.opClass == OpClass::Staged ||
      !count.isKnown() || count.factor > kMostFoldedElements ||
      !std::ranges::all_of(instruction.inputs,
                           [&](ValueId id) { return static_cast<bool>(graph.constant(id)); })) {
    return kNoValue;
  }
  const RecordingScope evaluating(false);
  const PrecisionScope precision(Precision::Float32);
  VARPS operands;
  for (const ValueId id : instruction.inputs) operands.push_back(literal(graph.constant(id)));
  return graph.addConstant(lz::apply(instruction.op, operands, instruction.attributes).read());
}

/// One size that is not known can be left to the reshape to work out.
ValueId fixReshape(GraphEditor& graph, const Instruction& instruction) {
  if (instruction.op != Op::Reshape) return kNoValue;
  const Shape shape = graph.sizes().knownShapeOf(instruction.outputs[0]);
  if (instruction.attributes.operandCount() == 0 || std::ranges::count(shape, kFree) > 1 ||
      std::ranges::count(shape, 0) > 0 ||
      graph.sizes().countOf(instruction.inputs[0]) != graph.sizes().countOf(instruction.outputs[0])) {
    return kNoValue;
  }
  return graph.append(Op::Reshape, {instruction.inputs[0]}, {{"shape", shape}});
}

ValueId dropPassedCheck(GraphEditor& graph, const Instruction& instruction) {
  const bool holds = instruction.op == Op::Require && instruction.inputs.size() == 2 &&
                     graph.number(instruction.inputs[1]) == 1;
  return holds ? instruction.inputs[0] : kNoValue;
}

ValueId fixAttributes(GraphEditor& graph, const Instruction& instruction) {
  const ValueIds& in = instruction.inputs;
  const auto first = in.end() - instruction.attributes.operandCount();
  if (first == in.end() || instruction.outputs.size() != 1 ||
      !std::all_of(first, in.end(), [&](ValueId id) { return static_cast<bool>(graph.constant(id)); })) {
    return kNoValue;
  }
  Types types;
  for (const ValueId id : in) types.push_back(graph.sizes().knownTypeOf(id));
  std::vector<const Type*> pointers;
  for (const Type& type : types) pointers.push_back(&type);
  return graph.append(instruction.op, {in.begin(), first},
                      supplyAttributes(instruction.attributes, pointers,
                                       [&](int index) { return graph.constant(in[index]); }));
}

}  // namespace

Program foldKnownSizes(Program program) {
  constexpr std::array<GraphEditor::Rule, 5> kRules = {dropPassedCheck, foldSizes, foldConstants,
                                                       fixAttributes, fixReshape};
  return GraphEditor::rewrite(std::move(program), kRules);
}

}  // namespace lz
