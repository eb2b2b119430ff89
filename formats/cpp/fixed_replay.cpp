#include "formats/cpp/fixed_replay.hpp"

#include <algorithm>

#include "core/message.hpp"
#include "core/passes/passes.hpp"
#include "express/apply.hpp"
#include "express/graph/replay.hpp"

namespace lz::cpp {
namespace {

VARP standInFor(Type type) {
  std::ranges::replace(type.shape, kFree, int64_t{1});
  return placeholder(std::move(type), false);
}

/// Applies each instruction that can be, and returns every value. `found` gets those that read their
/// operands.
VARPS replayAroundObstacles(const Program& program, const VARPS& operands, Obstacles& found) {
  VARPS values(program.values.size());
  std::vector<bool> isMadeUp(values.size());
  for (size_t id = 0; id < values.size(); ++id) {
    if (program.values[id].constant) values[id] = literal(program.values[id].constant);
  }
  for (size_t i = 0; i < operands.size(); ++i) values[program.inputs[i]] = operands[i];
  for (const Instruction& instruction : program.instructions) {
    VARPS inputs;
    for (const ValueId id : instruction.inputs) inputs.push_back(values[id]);
    const bool followsObstacle =
        std::ranges::any_of(instruction.inputs, [&](ValueId id) { return isMadeUp[id]; });
    VARPS results;
    try {
      results = applyAll(instruction.op, inputs, instruction.attributes);
    } catch (const Interrupted&) {
      throw;
    } catch (const Error& error) {
      const OpInfo& info = infoOf(instruction.op);
      const bool isMisfit = dynamic_cast<const ShapeError*>(&error) != nullptr;
      if (!isMisfit && info.opClass == OpClass::Staged) {
        found.insert(message(info.name, " (it depends on the data)"));
      } else if (!isMisfit && !followsObstacle && instruction.attributes.operandCount() > 0) {
        found.insert(message(info.name, " (its sizes depend on the data)"));
      } else if (!followsObstacle) {
        throw;
      }
    }
    for (size_t i = 0; i < instruction.outputs.size(); ++i) {
      const ValueId id = instruction.outputs[i];
      values[id] = results.empty() ? standInFor(program.typeOf(id)) : results[i];
      isMadeUp[id] = followsObstacle || results.empty();
    }
  }
  return values;
}

}  // namespace

VARPS Leaves::placeholders() const {
  VARPS all = inputs;
  all.insert(all.end(), states.begin(), states.end());
  return all;
}

VARPS Leaves::operandsOf(const Model& model, const ModelGraph& graph) const {
  VARPS operands(inputs.begin(), inputs.begin() + static_cast<ptrdiff_t>(graph.inputCount()));
  for (const int slot : graph.slots) {
    operands.push_back(slots[slot] ? slots[slot] : literal(model.slots[slot].value.read()));
  }
  return operands;
}

VARPS replayFixed(const Program& program, const VARPS& operands, const ValueIds& wanted, const VARP& firstKey,
                  Obstacles& obstacles) {
  Program needed = program;
  needed.outputs = wanted;
  needed = removeDeadCode(std::move(needed));
  VARPS values;
  VARPS others;
  try {
    values = replayValues(needed, operands, firstKey, false);
  } catch (const Interrupted&) {
    throw;
  } catch (const Error&) {
    Obstacles found;
    values = replayAroundObstacles(needed, operands, found);
    if (found.empty()) throw;
    obstacles.merge(found);
    std::ranges::copy_if(values, std::back_inserter(others), [](const VARP& value) { return !!value; });
  }
  VARPS results;
  for (const ValueId id : wanted) results.push_back(values[id]);
  results.insert(results.end(), others.begin(), others.end());
  return results;
}

}  // namespace lz::cpp
