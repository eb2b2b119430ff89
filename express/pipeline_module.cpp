// Calls a model's graph for the present mode, after checking the inputs against its declaration.
#include "lazulite/pipeline_module.hpp"

#include <algorithm>
#include <charconv>
#include <utility>

#include "core/message.hpp"
#include "core/passes/passes.hpp"
#include "express/apply.hpp"
#include "express/function.hpp"
#include "express/model.hpp"
#include "express/module/tree.hpp"
#include "lazulite/grad.hpp"
#include "lazulite/ops/creation.hpp"
#include "lazulite/ops/elementwise.hpp"

namespace lz {
namespace {

using Declarations = std::vector<Named<Type>>;

Declarations declare(const std::vector<std::string>& names, const Program& program, const ValueIds& ids) {
  Declarations declarations;
  for (size_t i = 0; i < names.size(); ++i) declarations.push_back({names[i], program.typeOf(ids[i])});
  return declarations;
}

std::vector<std::string> namesOf(const Declarations& declarations) {
  std::vector<std::string> names;
  for (const Named<Type>& declaration : declarations) names.push_back(declaration.name);
  return names;
}

std::string expectation(const Declarations& inputs) {
  std::string text;
  for (const auto& [name, type] : inputs) text += message(text.empty() ? "" : ", ", "\"", name, "\": ", type);
  return message(". The model expects ", inputs.empty() ? "no inputs" : text);
}

/// An input that the metadata gives a default for may be left out. It then has the first input's shape.
VARPS withDefaults(VARPS inputs, const Declarations& declared,
                   const std::map<std::string, std::string>& metadata) {
  for (size_t i = 1; i < declared.size() && i <= inputs.size() && inputs[0]; ++i) {
    if (i < inputs.size() && inputs[i]) continue;
    const auto entry = metadata.find("lazulite.default." + declared[i].name);
    if (entry == metadata.end()) continue;
    const std::string& text = entry->second;
    int64_t value = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    if (error != std::errc() || end != text.data() + text.size()) {
      fail("the metadata \"", entry->first, "\" must be an integer, not \"", text, "\"");
    }
    inputs.resize(std::max(inputs.size(), i + 1));
    inputs[i] = cast(fullLike(inputs[0], value), declared[i].value.dtype);
  }
  return inputs;
}

/// A graph that is ready to be called.
struct Callable {
  Callable(Program program, std::vector<int> slotPositions)
      : function(std::make_shared<Function>(removeDeadCode(std::move(program)))),
        slots(std::move(slotPositions)) {}

  VARPS operands(const VARPS& inputs, const std::vector<Weight>& table) const {
    VARPS all;
    all.reserve(inputs.size() + slots.size());
    all.insert(all.end(), inputs.begin(), inputs.end());
    for (const int slot : slots) {
      if (!table[slot]) fail("a parameter or buffer that the model's graph uses has been removed");
      all.push_back(table[slot]);
    }
    return all;
  }

  std::shared_ptr<Function> function;
  std::vector<int> slots;
};

}  // namespace

struct PipelineModule::Graphs {
  explicit Graphs(Model& model)
      : inputs(declare(model.inputNames, model.eval.program, model.eval.program.inputs)),
        outputs(declare(model.outputNames, model.eval.program, model.eval.program.outputs)),
        batchObstacle(std::move(model.batchObstacle)),
        hasTrainingGraph(model.training.has_value()),
        training(model.training ? Callable(std::move(model.training->program), model.training->slots)
                                : Callable(withMode(model.eval.program, true), model.eval.slots)),
        eval(std::move(model.eval.program), model.eval.slots) {
    for (const ModelSlot& slot : model.slots) {
      names.push_back(slot.name);
      names.insert(names.end(), slot.aliases.begin(), slot.aliases.end());
      if (!slot.nodeNames.empty()) nodeNames.emplace(slot.name, slot.nodeNames);
    }
  }

  Declarations inputs;
  Declarations outputs;
  std::string batchObstacle;
  /// Those of the slots.
  std::vector<std::string> names;
  std::map<std::string, std::vector<std::string>> nodeNames;
  bool hasTrainingGraph;
  Callable training;
  Callable eval;
};

PipelineModule::PipelineModule(Model model) : Module("PipelineModule") {
  setIsTraining(false);
  setModel(std::move(model));
}

void PipelineModule::setModel(Model model) {
  const std::shared_ptr<const Graphs> old = std::exchange(graphs_, std::make_shared<Graphs>(model));
  slots_.clear();
  metadata_ = std::move(model.metadata);
  setName(model.name);
  std::vector<std::shared_ptr<WeightCell>> cells;
  const auto add = [&](const std::string& name, const ModelSlot& slot) {
    const bool isParameter = slot.value.kind() == Kind::Parameter;
    cells.push_back(makeWeightCell(name, slot.value, isParameter ? Kind::Parameter : Kind::Buffer,
                                   isParameter || slot.persistent));
  };
  for (const ModelSlot& slot : model.slots) add(slot.name, slot);
  for (const ModelSlot& slot : model.slots) {
    for (const std::string& alias : slot.aliases) add(alias, slot);
  }
  ModuleTree::replaceWeights(*this, old ? old->names : std::vector<std::string>(), cells);
  slots_.reserve(cells.size());
  for (const auto& cell : cells) slots_.emplace_back(WeightRegistration{cell});
}

void PipelineModule::requireDeclaredTypes(const VARPS& inputs) const {
  const Declarations& declared = graphs_->inputs;
  if (inputs.size() != declared.size()) {
    fail(inputs.size(), inputs.size() == 1 ? " input was given" : " inputs were given",
         expectation(declared));
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    const auto& [name, expected] = declared[i];
    if (!inputs[i]) fail("the input \"", name, "\" is missing", expectation(declared));
    const Type& given = declaredType(inputs[i]);
    if (expected.accepts(given)) continue;
    const std::string text = message("the input \"", name, "\" is ", given, expectation(declared));
    if (given.dtype != expected.dtype) throw TypeError(text);
    const bool isOtherBatch = given.rank() > 0 && given.rank() == expected.rank() && given.shape[0] != 1;
    if (!isOtherBatch || expected.shape[0] != 1 || graphs_->batchObstacle.empty()) throw ShapeError(text);
    fail<ShapeError>(text, ". It takes only a batch of 1, because ", graphs_->batchObstacle);
  }
}

VARPS PipelineModule::onForward(const VARPS& inputs) {
  const VARPS all = withDefaults(inputs, graphs_->inputs, metadata_);
  requireDeclaredTypes(all);
  const Callable& graph = getIsTraining() ? graphs_->training : graphs_->eval;
  try {
    return graph.function->call(graph.operands(all, slots_));
  } catch (const ShapeError& error) {
    // Each input fits its declaration, but a free size does not fit the graph or another input.
    std::string shapes;
    for (const VARP& each : all) shapes += message(shapes.empty() ? "" : ", ", declaredType(each).shape);
    fail<ShapeError>(error.what(), ". The inputs had the shapes ", shapes, expectation(graphs_->inputs));
  }
}

VARPS PipelineModule::forwardByName(const NamedVariables& inputs) {
  const Declarations& declared = graphs_->inputs;
  VARPS ordered(declared.size());
  for (const Named<VARP>& given : inputs) {
    const auto found = std::find_if(declared.begin(), declared.end(),
                                    [&](const Named<Type>& each) { return each.name == given.name; });
    if (found == declared.end()) fail("there is no input \"", given.name, "\"", expectation(declared));
    VARP& place = ordered[found - declared.begin()];
    if (place) fail("the input \"", given.name, "\" is given twice");
    place = given.value;
  }
  return forward(ordered);
}

std::vector<std::string> PipelineModule::inputNames() const { return namesOf(graphs_->inputs); }

std::vector<std::string> PipelineModule::outputNames() const { return namesOf(graphs_->outputs); }

std::vector<std::string> PipelineModule::tensorNames() const {
  const Program& program = graphs_->eval.function->program();
  std::vector<std::string> names;
  for (const Instruction& instruction : program.instructions) {
    for (const ValueId id : instruction.outputs) {
      if (!program.values[id].name.empty()) names.push_back(program.values[id].name);
    }
  }
  return names;
}

std::vector<std::string> PipelineModule::nodeNamesOf(const std::string& path) const {
  const auto found = graphs_->nodeNames.find(path);
  return found == graphs_->nodeNames.end() ? std::vector<std::string>() : found->second;
}

ModuleInfo PipelineModule::info() const {
  ModuleInfo info = Module::info();
  info.inputs = graphs_->inputs;
  info.outputs = graphs_->outputs;
  info.metadata = metadata_;
  return info;
}

Model PipelineModule::model() const {
  Model model{.name = name(),
              .inputNames = inputNames(),
              .outputNames = outputNames(),
              .slots = slotsOf(*this),
              .metadata = metadata_,
              .batchObstacle = graphs_->batchObstacle};
  VARPS inputs;
  for (const auto& [name, type] : graphs_->inputs) inputs.push_back(input(type.shape, type.dtype, name));

  // Recorded anew, since `setParameter` may have tied slots or changed their shapes.
  const RecordingScope recordingScope;
  const GradMode gradMode(true);
  const auto recordAgain = [&](const Callable& graph) {
    return bindToSlots(record(inputs, replay(graph.function->program(), graph.operands(inputs, slots_))),
                       model);
  };
  model.eval = recordAgain(graphs_->eval);
  if (graphs_->hasTrainingGraph) model.training = recordAgain(graphs_->training);
  return model;
}

std::shared_ptr<PipelineModule> Module::extract(const VARPS& inputs, const VARPS& outputs, bool forTraining) {
  Recording recording = record(inputs, outputs);
  recording.program = withMode(std::move(recording.program), false);
  Model model{.inputNames = distinctNames(inputs, "input"), .outputNames = distinctNames(outputs, "output")};
  model.eval = bindToSlots(std::move(recording), model);
  auto module = std::make_shared<PipelineModule>(std::move(model));
  module->setIsTraining(forTraining);
  return module;
}

}  // namespace lz
