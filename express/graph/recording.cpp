#include "express/recording.hpp"

#include <map>

#include "core/fork_safe_mutex.hpp"
#include "core/message.hpp"
#include "express/apply.hpp"
#include "express/graph/formula.hpp"
#include "express/graph/interruption.hpp"
#include "express/graph/record_graph.hpp"
#include "express/graph/replay.hpp"
#include "express/graph/values.hpp"
#include "lazulite/ops/elementwise.hpp"

namespace lz {

Recording recordGraph(const VARPS& inputs, const VARPS& outputs, uint64_t firstSequence) {
  Recording recording;
  Program& program = recording.program;
  std::map<std::pair<const Node*, int>, ValueId> ids;
  for (const VARP& input : inputs) {
    if (!ids.emplace(std::pair(input.node().get(), input.outputIndex()), program.values.size()).second) {
      fail("the input \"", input.name(), "\" is listed twice");
    }
    program.addInput(declaredType(input), input.name());
  }
  const auto idOf = [&](const VARP& variable) {
    const auto [entry, isNew] = ids.try_emplace({variable.node().get(), variable.outputIndex()});
    if (!isNew) return entry->second;
    const bool isFixed =
        firstSequence == 0 ? variable.kind() == Kind::Constant || variable.kind() == Kind::Value
                           : variable.node()->op == Op::Literal && variable.node()->sequence >= firstSequence;
    if (isFixed) {
      entry->second = program.addConstant(variable.read());
      program.values.back().name = variable.name();
    } else {
      entry->second = program.addInput(declaredType(variable), variable.name());
      recording.slots.push_back(variable);
    }
    return entry->second;
  };

  VARPS roots;
  for (const VARP& output : outputs) roots.push_back(firstSequence == 0 ? recipeOf(output) : output);
  Lock lock(LockRank::Graph);
  const std::vector<NodePtr> nodes = Walk().collect(roots, [&](const Node& node, int index) {
    return node.role == Role::Formula && node.sequence >= firstSequence && !ids.contains({&node, index});
  });
  lock.unlock();
  for (const NodePtr& node : nodes) {
    Instruction instruction{node->op, node->attributes, {}, {}, node->precision};
    for (const Edge& edge : node->inputs) instruction.inputs.push_back(idOf(edge.variable()));
    for (int i = 0; i < node->outputCount; ++i) {
      // Where the graph is cut, the name goes with the input.
      const bool isCut = !ids.emplace(std::pair(node.get(), i), program.values.size()).second;
      instruction.outputs.push_back(
          program.addValue({.type = node->output(i).type, .name = isCut ? "" : node->output(i).name}));
    }
    program.instructions.push_back(std::move(instruction));
  }
  for (const VARP& root : roots) program.outputs.push_back(idOf(root));
  return recording;
}

Recording record(const VARPS& inputs, const VARPS& outputs) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (isSymbolic(inputs[i])) continue;
    fail("input ", i, " (", declaredType(inputs[i]), ") is neither an input nor a formula; build the graph ",
         "over lz::input, whose graphs are kept");
  }
  Recording recording = recordGraph(inputs, outputs, 0);
  for (const VARP& slot : recording.slots) {
    if (slot.kind() != Kind::Input) continue;
    fail("the outputs also need the input \"", slot.name(), "\" (", declaredType(slot),
         "), which is not listed");
  }
  return recording;
}

VARPS replayValues(const Program& program, const VARPS& inputs, const VARP& firstKey, bool keepAll) {
  if (inputs.size() != program.inputs.size()) {
    fail("the program takes ", program.inputs.size(), " values, not ", inputs.size());
  }
  VARPS variables(program.values.size());
  std::vector<int> usesLeft = useCountsOf(program);
  for (size_t id = 0; id < variables.size(); ++id) {
    const Value& value = program.values[id];
    if (value.constant) variables[id] = literal(value.constant).setName(value.name);
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    variables[program.inputs[i]] = inputs[i];
    ++usesLeft[program.inputs[i]];
  }

  allowInterruption();  // a loop's body may be empty
  int64_t keysUsed = 0;
  for (const auto& [op, attributes, operandIds, resultIds, precision, partOf] : program.instructions) {
    allowInterruption();
    VARPS operands;
    operands.reserve(operandIds.size());
    for (const ValueId id : operandIds) {
      operands.push_back(variables[id]);
      // A read on the way would otherwise keep every intermediate result.
      if (--usesLeft[id] == 0 && !keepAll) variables[id] = {};
    }
    std::optional<PrecisionScope> lowered;
    if (precision != Precision::Float32) lowered.emplace(precision);
    VARPS results = firstKey && isRandom(op, attributes)
                        ? applyToValues(op, operands, attributes, firstKey + keysUsed++)
                        : applyAll(op, operands, attributes);
    if (results.size() != resultIds.size()) {
      fail(infoOf(op).name, ": it gives ", results.size(), " results, not ", resultIds.size());
    }
    for (const Effect& effect : effectsOf(op, attributes)) {
      if (operands[effect.input].kind() == Kind::Value)
        variables[operandIds[effect.input]] = results[effect.output];
    }
    for (size_t i = 0; i < results.size(); ++i) {
      const std::string& name = program.values[resultIds[i]].name;
      if (!name.empty() && results[i].kind() == Kind::Formula) results[i].setName(name);
      if (keepAll || usesLeft[resultIds[i]] > 0) variables[resultIds[i]] = std::move(results[i]);
    }
  }
  return variables;
}

VARPS replay(const Program& program, const VARPS& inputs) {
  const VARPS variables = replayValues(program, inputs, {}, false);
  VARPS outputs;
  for (const ValueId id : program.outputs) outputs.push_back(variables[id]);
  return outputs;
}

VARPS replayAll(const Program& program, const VARPS& inputs) {
  return replayValues(program, inputs, {}, true);
}

// NOLINTNEXTLINE(misc-no-recursion): as deep as control flow nests
Program withMode(Program program, bool training) {
  for (Instruction& instruction : program.instructions) {
    const Attributes old = instruction.attributes;
    if (old.has("training")) instruction.attributes = old.with({"training", training});
    for (const Attribute& attribute : old.all()) {
      const auto* nested = std::get_if<ProgramPtr>(&attribute.value);
      if (nested == nullptr) continue;
      const ProgramPtr switched = std::make_shared<Program>(withMode(**nested, training));
      instruction.attributes = instruction.attributes.with({attribute.name, switched});
    }
  }
  return program;
}

}  // namespace lz
