// Naming, binding and cutting the graphs of a model.
#include "express/model.hpp"

#include <algorithm>
#include <numeric>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "core/message.hpp"
#include "express/apply.hpp"
#include "express/module/tree.hpp"
#include "lazulite/grad.hpp"
#include "lazulite/pipeline_module.hpp"

namespace lz {
namespace {

using NameSet = std::unordered_set<std::string>;

void requireDistinct(const std::vector<std::string>& names, std::string_view role) {
  NameSet seen;
  for (const std::string& name : names) {
    if (!seen.insert(name).second) fail("the ", role, " name \"", name, "\" is given twice");
  }
}

std::string someOf(const std::vector<std::string>& names) {
  constexpr size_t kShown = 12;
  std::string text;
  for (size_t i = 0; i < std::min(kShown, names.size()); ++i) {
    text += message(i > 0 ? ", \"" : "\"", names[i], "\"");
  }
  return names.size() > kShown ? message(text, " and ", names.size() - kShown, " more") : text;
}

}  // namespace

std::string claimName(const std::string& wanted, NameSet& taken) {
  if (taken.insert(wanted).second) return wanted;
  // By bisection, since a file may want one name for every tensor.
  const auto numbered = [&](size_t suffix) { return message(wanted, "_", suffix); };
  size_t used = 0;
  size_t unused = 1;
  while (taken.contains(numbered(unused))) used = std::exchange(unused, 2 * unused);
  while (unused - used > 1) {
    const size_t middle = std::midpoint(used, unused);
    (taken.contains(numbered(middle)) ? used : unused) = middle;
  }
  return *taken.insert(numbered(unused)).first;
}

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
  for (const auto& [prefix, below] : ModuleTree::modules(module, false)) {
    const auto* loaded = dynamic_cast<const PipelineModule*>(below);
    if (loaded == nullptr) continue;
    for (const auto& [path, cell] : ModuleTree::weights(*loaded, false)) {
      std::vector<std::string>& names = slots[positions.at(cell->value.node().get())].nodeNames;
      for (const std::string& name : loaded->nodeNamesOf(path)) names.push_back(prefix + name);
    }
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

std::vector<const ModelGraph*> graphsOf(const Model& model) {
  if (model.training) return {&model.eval, &*model.training};
  return {&model.eval};
}

ValueIds valuesNamed(const Model& model, const ModelGraph& graph, const std::vector<std::string>& names) {
  const Program& program = graph.program;
  std::unordered_map<std::string, ValueId> byName;
  std::vector<std::string> known;
  const auto add = [&](const std::string& name, ValueId id) {
    if (!name.empty() && byName.emplace(name, id).second) known.push_back(name);
  };
  for (size_t i = 0; i < model.inputNames.size(); ++i) add(model.inputNames[i], program.inputs[i]);
  for (size_t i = 0; i < model.outputNames.size(); ++i) add(model.outputNames[i], program.outputs[i]);
  for (const Instruction& instruction : program.instructions) {
    for (const ValueId id : instruction.outputs) add(program.values[id].name, id);
  }
  requireDistinct(names, "tensor");
  ValueIds found;
  for (const std::string& name : names) {
    const auto entry = byName.find(name);
    if (entry == byName.end()) fail("the model has no tensor named \"", name, "\"; it has ", someOf(known));
    found.push_back(entry->second);
  }
  return found;
}

Model partOf(const Model& model, std::vector<std::string> inputNames, std::vector<std::string> outputNames,
             std::vector<Recording> recordings) {
  Model part{.name = model.name,
             .inputNames = std::move(inputNames),
             .outputNames = std::move(outputNames),
             .metadata = model.metadata,
             .batchObstacle = model.batchObstacle};
  std::unordered_set<const Node*> used;
  for (const Recording& recording : recordings) {
    for (const VARP& slot : recording.slots) used.insert(slot.node().get());
  }
  for (const ModelSlot& slot : model.slots) {
    if (used.contains(slot.value.node().get())) part.slots.push_back(slot);
  }
  part.eval = bindToSlots(std::move(recordings.front()), part);
  if (recordings.size() > 1) part.training = bindToSlots(std::move(recordings.back()), part);
  return part;
}

Model cutModel(const Model& model, const std::vector<std::string>& inputs,
               const std::vector<std::string>& outputs) {
  requireDistinct(inputs, "input");
  requireDistinct(outputs, "output");
  const std::vector<std::string>& inputNames = inputs.empty() ? model.inputNames : inputs;
  const std::vector<std::string>& outputNames = outputs.empty() ? model.outputNames : outputs;
  const RecordingScope recordingScope;
  const GradMode gradMode(true);
  std::vector<Recording> recordings;
  for (const ModelGraph* graph : graphsOf(model)) {
    const VARPS values = replayAll(graph->program, symbolicOperands(model, *graph));
    const auto find = [&](const std::vector<std::string>& names) {
      VARPS found;
      for (const ValueId id : valuesNamed(model, *graph, names)) found.push_back(values[id]);
      return found;
    };
    const VARPS from = find(inputNames);
    recordings.push_back(record(from, find(outputNames)));
  }
  return partOf(model, inputNames, outputNames, std::move(recordings));
}

std::shared_ptr<PipelineModule> moduleLike(const Module& original, Model model) {
  auto module = std::make_shared<PipelineModule>(std::move(model));
  module->setIsTraining(original.getIsTraining());
  module->setExecutor(original.executor());
  return module;
}

}  // namespace lz
