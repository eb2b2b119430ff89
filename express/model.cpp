// Naming, binding and cutting the graphs of a model.
#include "express/model.hpp"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "core/message.hpp"
#include "express/apply.hpp"
#include "lazulite/grad.hpp"

namespace lz {
namespace {

using NameSet = std::unordered_set<std::string>;

std::string claimName(const std::string& wanted, NameSet& taken) {
  std::string name = wanted;
  for (size_t suffix = 1; !taken.insert(name).second; ++suffix) name = message(wanted, "_", suffix);
  return name;
}

void requireDistinct(const std::vector<std::string>& names, std::string_view role) {
  NameSet seen;
  for (const std::string& name : names) {
    if (!seen.insert(name).second) fail("the ", role, " name \"", name, "\" is given twice");
  }
}

/// One graph of a model as formulas, in which tensors are found by name.
class NamedFormulas {
 public:
  NamedFormulas(const Model& model, const ModelGraph& graph) {
    const Program& program = graph.program;
    const VARPS values = replayAll(program, symbolicOperands(model, graph));
    for (size_t i = 0; i < model.inputNames.size(); ++i) add(model.inputNames[i], values[program.inputs[i]]);
    for (size_t i = 0; i < model.outputNames.size(); ++i) {
      add(model.outputNames[i], values[program.outputs[i]]);
    }
    for (const Instruction& instruction : program.instructions) {
      for (const ValueId id : instruction.outputs) add(program.values[id].name, values[id]);
    }
  }

  VARPS find(const std::vector<std::string>& names) const {
    VARPS found;
    for (const std::string& name : names) {
      const auto entry = byName_.find(name);
      if (entry == byName_.end()) fail("the model has no tensor named \"", name, "\"; it has ", someNames());
      found.push_back(entry->second);
    }
    return found;
  }

 private:
  void add(const std::string& name, const VARP& variable) {
    if (!name.empty() && byName_.emplace(name, variable).second) names_.push_back(name);
  }

  std::string someNames() const {
    constexpr size_t kShown = 12;
    std::string text;
    for (size_t i = 0; i < std::min(kShown, names_.size()); ++i) {
      text += message(i > 0 ? ", \"" : "\"", names_[i], "\"");
    }
    return names_.size() > kShown ? message(text, " and ", names_.size() - kShown, " more") : text;
  }

  std::unordered_map<std::string, VARP> byName_;
  std::vector<std::string> names_;
};

}  // namespace

ValueIds appendRecorded(Program& program, Instruction instruction) {
  const RecordingScope recordingScope;
  VARPS standIns;
  for (const ValueId id : instruction.inputs) {
    standIns.push_back(input(program.typeOf(id).shape, program.typeOf(id).dtype));
  }
  for (const VARP& output : applyAll(instruction.op, standIns, instruction.attributes)) {
    instruction.outputs.push_back(program.addValue({declaredType(output)}));
  }
  return program.instructions.emplace_back(std::move(instruction)).outputs;
}

std::vector<ModelSlot> slotsOf(const Module& module) {
  std::vector<ModelSlot> slots;
  std::unordered_map<const Node*, size_t> positions;
  for (const NamedVariables& variables : {module.namedParameters(), module.namedBuffers()}) {
    for (const auto& [name, value] : variables) {
      positions.emplace(value.node().get(), slots.size());
      slots.push_back({.name = name, .value = value, .persistent = false});
    }
  }
  for (const auto& [name, value] : module.namedState()) {
    ModelSlot& slot = slots[positions.at(value.node().get())];
    slot.persistent = true;
    if (name != slot.name) slot.aliases.push_back(name);
  }
  return slots;
}

ModelGraph bindToSlots(Recording recording, Model& model) {
  std::unordered_map<const Node*, int> positions;
  NameSet taken;
  for (const ModelSlot& slot : model.slots) {
    positions.emplace(slot.value.node().get(), static_cast<int>(positions.size()));
    taken.insert(slot.name);
    taken.insert(slot.aliases.begin(), slot.aliases.end());
  }
  ModelGraph graph{.program = std::move(recording.program)};
  for (const VARP& slot : recording.slots) {
    const auto [entry, isNew] = positions.emplace(slot.node().get(), static_cast<int>(model.slots.size()));
    if (isNew) {
      std::string name = slot.name();
      if (name.empty()) name = message(slot.kind() == Kind::Buffer ? "buffer" : "parameter", entry->second);
      model.slots.push_back({claimName(name, taken), slot});
    }
    graph.slots.push_back(entry->second);
  }
  return graph;
}

std::vector<std::string> distinctNames(const VARPS& variables, std::string_view role) {
  std::vector<std::string> names;
  NameSet taken;
  for (const VARP& variable : variables) {
    std::string name = variable.name();
    if (name.empty()) name = variables.size() == 1 ? std::string(role) : message(role, names.size());
    names.push_back(claimName(name, taken));
  }
  return names;
}

void renameOutputs(Model& model, const std::vector<std::string>& names) {
  if (names.empty()) return;
  if (names.size() != model.outputNames.size()) {
    fail(names.size(), " output names were given, but the model has ", model.outputNames.size(), " outputs");
  }
  requireDistinct(names, "output");
  model.outputNames = names;
}

VARPS symbolicOperands(const Model& model, const ModelGraph& graph) {
  VARPS operands;
  for (size_t i = 0; i < graph.inputCount(); ++i) {
    const Type& type = graph.program.typeOf(graph.program.inputs[i]);
    operands.push_back(input(type.shape, type.dtype, model.inputNames[i]));
  }
  for (const int slot : graph.slots) operands.push_back(model.slots[slot].value);
  return operands;
}

Model cutModel(const Model& model, const std::vector<std::string>& inputs,
               const std::vector<std::string>& outputs) {
  requireDistinct(inputs, "input");
  requireDistinct(outputs, "output");
  Model part{.name = model.name,
             .inputNames = inputs.empty() ? model.inputNames : inputs,
             .outputNames = outputs.empty() ? model.outputNames : outputs,
             .metadata = model.metadata};

  const RecordingScope recordingScope;
  const GradMode gradMode(true);
  const auto recordPart = [&](const ModelGraph& graph) {
    const NamedFormulas formulas(model, graph);
    return record(formulas.find(part.inputNames), formulas.find(part.outputNames));
  };
  std::vector<Recording> recordings{recordPart(model.eval)};
  if (model.training) recordings.push_back(recordPart(*model.training));

  std::unordered_set<const Node*> used;
  for (const Recording& recording : recordings) {
    for (const VARP& slot : recording.slots) used.insert(slot.node().get());
  }
  for (const ModelSlot& slot : model.slots) {
    if (used.contains(slot.value.node().get())) part.slots.push_back(slot);
  }
  part.eval = bindToSlots(std::move(recordings.front()), part);
  if (model.training) part.training = bindToSlots(std::move(recordings.back()), part);
  return part;
}

}  // namespace lz
