#include "express/import/model_import.hpp"

#include <algorithm>
#include <array>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "express/import/passes.hpp"
#include "express/import/stored_tensors.hpp"
#include "lazulite/grad.hpp"

namespace lz {
namespace {

struct Stored {
  std::string name;
  VARP value;
  std::optional<Kind> declared = {};
  bool isInlined = false;
};

struct SourceNode {
  std::string name;
  /// The dotted path of its layer, or empty.
  std::string scope;
  /// A scope that is read from the name differs between two calls of one layer.
  bool isScopeGiven = false;
};

/// A place at which a slot, or a value computed from it alone, meets the data.
struct Meeting {
  /// The instruction and operand that read the slot itself.
  size_t reader;
  size_t operand;
  /// Null if the reader named none.
  const SourceNode* node;
  /// What PyTorch would call it in that layer.
  std::string_view role;
};

std::string_view roleOf(const Instruction& instruction, size_t operand) {
  constexpr std::array<std::string_view, 5> kOfBatchNorm = {"input", "running_mean", "running_var", "weight",
                                                            "bias"};
  if (instruction.op == Op::BatchNorm) return kOfBatchNorm.at(operand);
  return instruction.op == Op::Add ? "bias" : "weight";
}

bool isStatistic(const Meeting& meeting) { return meeting.role.starts_with("running"); }

/// Recorded anew, so that the types are those of the rewritten program and unused constants are gone.
/// Unused values with a name stay.
void recordAgain(Model& model) {
  const Program& program = model.eval.program;
  VARPS inputs = symbolicOperands(model, model.eval);
  const VARPS values = replayAll(program, inputs);
  VARPS results;
  for (const ValueId id : program.outputs) results.push_back(values[id]);
  for (const Instruction& instruction : program.instructions) {
    for (const ValueId id : instruction.outputs) {
      if (!program.values[id].name.empty()) results.push_back(values[id]);
    }
  }
  inputs.resize(model.inputNames.size());
  model.eval = bindToSlots(record(inputs, results), model);
  model.eval.program.outputs.resize(model.outputNames.size());
}

}  // namespace

std::string scopeInName(const std::string& name) {
  std::string scope;
  std::string previous;
  if (!name.starts_with('/')) return scope;
  for (size_t start = 1, end = 0; (end = name.find('/', start)) != std::string::npos; start = end + 1) {
    const std::string part = name.substr(start, end - start);
    const bool repeats = !previous.empty() && part.starts_with(previous + ".");
    scope += repeats ? part.substr(previous.size()) : (scope.empty() ? "" : ".") + part;
    previous = part;
  }
  return scope;
}

struct ModelImport::State {
  VARP add(Stored tensor) {
    positions.emplace(tensor.value.node().get(), stored.size());
    return stored.emplace_back(std::move(tensor)).value;
  }

  Stored* find(const VARP& variable) {
    const auto found = positions.find(variable.node().get());
    return found == positions.end() ? nullptr : &stored[found->second];
  }

  void indexNodes() {
    for (const auto& [result, node] : results) {
      if (!result.name().empty()) nodesByTensor.emplace(result.name(), &nodes[node]);
    }
  }

  /// A node's instructions end with those that give its named results.
  std::vector<const SourceNode*> nodesOfInstructions(const Program& program) const {
    std::vector<const SourceNode*> found(program.instructions.size());
    const SourceNode* node = nullptr;
    for (size_t i = found.size(); i-- > 0;) {
      for (const ValueId id : program.instructions[i].outputs) {
        const auto named = nodesByTensor.find(program.values[id].name);
        if (named != nodesByTensor.end()) node = named->second;
      }
      found[i] = node;
    }
    return found;
  }

  /// For each input of the program.
  std::vector<std::vector<Meeting>> meetingsOf(const Program& program, size_t dataInputs) const {
    constexpr size_t kMostSources = 16;
    const std::vector<bool> fromData = valuesFromData(program, dataInputs);
    const std::vector<const SourceNode*> owners = nodesOfInstructions(program);
    std::vector<std::vector<Meeting>> meetings(program.inputs.size());
    std::unordered_map<ValueId, size_t> slots;
    for (size_t i = dataInputs; i < program.inputs.size(); ++i) slots[program.inputs[i]] = i;
    // For a value computed from slots: each slot, with the instruction and operand that read it.
    using Sources = std::set<std::array<size_t, 3>>;
    std::vector<Sources> sources(program.values.size());
    for (size_t at = 0; at < program.instructions.size(); ++at) {
      const Instruction& instruction = program.instructions[at];
      Sources passedOn;
      for (size_t operand = 0; operand < instruction.inputs.size() && instruction.op != Op::ShapeOf;
           ++operand) {
        const ValueId id = instruction.inputs[operand];
        if (slots.contains(id)) sources[id] = {{slots[id], at, operand}};
        for (const auto& [slot, reader, position] : sources[id]) {
          if (fromData[instruction.outputs[0]]) {
            meetings[slot].push_back({reader, position, owners[at], roleOf(instruction, operand)});
            continue;
          }
          if (passedOn.size() < kMostSources) passedOn.insert({slot, reader, position});
        }
      }
      for (const ValueId result : instruction.outputs) sources[result] = passedOn;
    }
    return meetings;
  }

  /// Exporters merge equal tensors, as those of fresh layers are, also without a trace. Each layer gets its
  /// own.
  void separateMerged(Recording& recording, size_t dataInputs) {
    Program& program = recording.program;
    const std::vector<std::vector<Meeting>> meetings = meetingsOf(program, dataInputs);
    for (size_t input = dataInputs; input < meetings.size(); ++input) {
      const Stored* tensor = find(recording.slots[input - dataInputs]);
      if (tensor == nullptr || meetings[input].size() < 2) continue;
      const Stored original = *tensor;
      const Tensor contents = original.value.read();
      const auto statistics = std::ranges::count_if(meetings[input], isStatistic);
      const bool isMixed = statistics > 0 && statistics < std::ssize(meetings[input]);
      const bool isFreshWeight = contents.count() > 1 && !isGeneratedName(original.name);
      if (!isMixed && !((statistics > 0 || isFreshWeight) && isUniform(contents))) continue;

      std::map<std::string, ValueId> byLayer;
      for (const Meeting& meeting : meetings[input]) {
        if (meeting.node == nullptr || (statistics == 0 && !meeting.node->isScopeGiven)) continue;
        const std::string path = pathOf(meeting, true);
        if (byLayer.empty()) byLayer[path] = program.inputs[input];
        const auto [entry, isNew] = byLayer.try_emplace(path);
        if (isNew) {
          recording.slots.push_back(add(
              {path, parameter(contents), isMixed ? std::nullopt : original.declared, original.isInlined}));
          entry->second = program.addInput(contents.type());
        }
        program.instructions[meeting.reader].inputs[meeting.operand] = entry->second;
      }
    }
  }

  /// Empty if the layer is not known. With `orNode`, the node's name then stands for it.
  static std::string pathOf(const Meeting& meeting, bool orNode = false) {
    const SourceNode* node = meeting.node;
    if (node == nullptr || (node->scope.empty() && !orNode)) return {};
    return (node->scope.empty() ? node->name : node->scope) + "." + std::string(meeting.role);
  }

  static std::vector<std::string> nodeNamesOf(const std::string& name, const std::vector<Meeting>& meetings) {
    constexpr size_t kMostNames = 64;
    std::vector<std::string> names;
    const auto add = [&](const std::string& each) {
      if (each.empty() || each == name || names.size() == kMostNames) return;
      if (std::ranges::find(names, each) == names.end()) names.push_back(each);
    };
    for (const Meeting& meeting : meetings) add(meeting.node != nullptr ? meeting.node->name : "");
    if (!isGeneratedName(name)) return names;
    for (const Meeting& meeting : meetings) add(pathOf(meeting));
    return names;
  }

  /// Gives the model its slots, in the file's order, and makes the other stored tensors constants.
  void sort(Recording recording, Model& model) {
    const size_t dataInputs = model.inputNames.size();
    separateMerged(recording, dataInputs);
    Program& program = recording.program;
    const std::vector<Uses> uses = usesOfInputs(program, dataInputs);
    const std::vector<std::vector<Meeting>> meetings = meetingsOf(program, dataInputs);
    std::unordered_map<const Node*, size_t> inputOf;
    bool storesWeights = false;
    for (size_t i = 0; i < recording.slots.size(); ++i) {
      inputOf.emplace(recording.slots[i].node().get(), dataInputs + i);
      const Stored* tensor = find(recording.slots[i]);
      storesWeights |= tensor != nullptr && !tensor->isInlined && uses[dataInputs + i].weight;
    }

    std::unordered_set<std::string> taken;
    for (const Stored& tensor : stored) {
      const auto used = inputOf.find(tensor.value.node().get());
      const bool isUsed = used != inputOf.end();
      const Uses use = isUsed ? uses[used->second] : Uses();
      // Without stored weights, those that the nodes hold have names that say nothing.
      const Kind kind = use.statistic     ? Kind::Buffer
                        : tensor.declared ? *tensor.declared
                        : !isUsed || (tensor.isInlined && (storesWeights || !(use.weight || use.bias)))
                            ? Kind::Constant
                            : kindOfStored(tensor.name, tensor.value.read(), use);
      if (kind == Kind::Constant) {
        if (isUsed)
          program.values[program.inputs[used->second]] = {tensor.value.type(), tensor.value.read(), false,
                                                          tensor.name};
        continue;
      }
      const std::string name = claimName(tensor.name, taken);
      const VARP slot =
          tensor.value.kind() == kind ? tensor.value.setName(name) : buffer(tensor.value.read(), name);
      model.slots.push_back({.name = name, .value = slot});
      if (!isUsed) continue;
      recording.slots[used->second - dataInputs] = slot;
      model.slots.back().nodeNames = nodeNamesOf(name, meetings[used->second]);
    }

    VARPS slots;
    for (size_t i = dataInputs; i < program.inputs.size(); ++i) {
      if (!program.values[program.inputs[i]].constant) slots.push_back(recording.slots[i - dataInputs]);
    }
    std::erase_if(program.inputs, [&](ValueId id) { return static_cast<bool>(program.values[id].constant); });
    model.eval = bindToSlots({std::move(program), std::move(slots)}, model);
  }

  std::vector<Stored> stored;
  std::unordered_map<const Node*, size_t> positions;
  std::vector<SourceNode> nodes;
  /// Each with the position of its node.
  std::vector<std::pair<VARP, size_t>> results;
  std::unordered_map<std::string, const SourceNode*> nodesByTensor;
};

ModelImport::ModelImport() : state_(std::make_unique<State>()) {}
ModelImport::~ModelImport() = default;

VARP ModelImport::stored(const std::string& name, Tensor contents, std::optional<Kind> kind) {
  if (kind == Kind::Buffer) return state_->add({name, buffer(std::move(contents), name), kind});
  if (kind == Kind::Constant || !isFloating(contents.dtype()))
    return constant(std::move(contents)).setName(name);
  return state_->add({name, parameter(std::move(contents), name), kind});
}

VARP ModelImport::inlined(const std::string& name, Tensor contents) {
  if (!isFloating(contents.dtype()) || contents.shape().empty())
    return constant(std::move(contents)).setName(name);
  return state_->add({.name = name, .value = parameter(std::move(contents), name), .isInlined = true});
}

VARP ModelImport::alias(const std::string& name, const VARP& source) {
  const Stored* tensor = state_->find(source);
  // A file that declares its parameters also means what it ties.
  if (tensor == nullptr || tensor->isInlined || tensor->declared) return source;
  return stored(name, source.read());
}

void ModelImport::keepFixed(const VARP& setting) {
  if (Stored* tensor = state_->find(setting)) tensor->declared = tensor->declared.value_or(Kind::Constant);
}

void ModelImport::addNode(const std::string& name, const VARPS& outputs, const std::string& scope) {
  for (const VARP& output : outputs) {
    if (output && output.kind() == Kind::Formula) state_->results.emplace_back(output, state_->nodes.size());
  }
  state_->nodes.push_back({name, scope.empty() ? scopeInName(name) : scope, !scope.empty()});
}

Model ModelImport::finish(const NamedVariables& inputs, const NamedVariables& outputs) {
  const RecordingScope recordingScope;
  const GradMode gradMode(true);
  Model model;
  VARPS from;
  VARPS to;
  for (const auto& [name, value] : inputs) {
    model.inputNames.push_back(name);
    from.push_back(value);
  }
  for (const auto& [name, value] : outputs) {
    model.outputNames.push_back(name);
    to.push_back(value);
  }
  state_->indexNodes();
  state_->sort(record(from, to), model);
  model.eval.program = recognizePatterns(foldKnownSizes(std::move(model.eval.program)));
  recordAgain(model);
  freeBatch(model, [&](const std::string& tensor) {
    const auto found = state_->nodesByTensor.find(tensor);
    return found == state_->nodesByTensor.end() ? tensor : found->second->name;
  });
  return model;
}

}  // namespace lz
