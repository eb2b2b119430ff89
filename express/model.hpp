// What a PipelineModule is made of and a model file stores: a graph for each mode over one table of slots.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <unordered_set>
#include <vector>

#include "express/recording.hpp"
#include "lazulite/module.hpp"

namespace lz {

/// A parameter or a buffer.
struct ModelSlot {
  std::string name;
  VARP value;
  /// The other names of a tied one.
  std::vector<std::string> aliases = {};
  /// Whether it is part of the module's `stateDict`.
  bool persistent = true;
  /// The nodes that used it in its source file, and the paths that they suggest. Name patterns match these.
  std::vector<std::string> nodeNames = {};
};

struct ModelGraph {
  /// Its inputs are the model's, then one for each of `slots`.
  Program program;
  /// Positions in `Model::slots`.
  std::vector<int> slots;

  size_t inputCount() const { return program.inputs.size() - slots.size(); }
};

struct Model {
  std::string name;
  std::vector<std::string> inputNames;
  std::vector<std::string> outputNames;
  /// Parameters and buffers, each once, including those that no graph uses.
  std::vector<ModelSlot> slots;
  ModelGraph eval;
  /// Only where training is more than `withMode` of the eval graph.
  std::optional<ModelGraph> training;
  std::map<std::string, std::string> metadata;
  /// For a model that was exported with a batch of 1 and can take no other: the node that stands in the way.
  std::string batchObstacle = {};
};

/// `wanted`, with a number after it if it is taken. The result is taken from then on.
std::string claimName(const std::string& wanted, std::unordered_set<std::string>& taken);

/// `Program::append` for a recorded program, in which attributes may come from operands.
ValueIds appendRecorded(Program& program, Instruction instruction);

/// The parameters, then the buffers.
std::vector<ModelSlot> slotsOf(const Module& module);

/// The recording as a graph of `model`, whose table gains the slots that it lacks.
ModelGraph bindToSlots(Recording recording, Model& model);

/// The variables' names, made distinct. One without a name is called after `role` and its position.
std::vector<std::string> distinctNames(const VARPS& variables, std::string_view role);
void renameOutputs(Model& model, const std::vector<std::string>& names);

/// Unwritten inputs of the declared types, then the graph's slots: what to replay its program over.
VARPS symbolicOperands(const Model& model, const ModelGraph& graph);

/// The eval graph, then any graph for training.
std::vector<const ModelGraph*> graphsOf(const Model& model);

/// Inputs, outputs and inner tensors by name. Throws, with some that exist, if one does not.
ValueIds valuesNamed(const Model& model, const ModelGraph& graph, const std::vector<std::string>& names);

/// A model of the recordings, in the order of `graphsOf`, with those slots of `model` that they use.
Model partOf(const Model& model, std::vector<std::string> inputNames, std::vector<std::string> outputNames,
             std::vector<Recording> recordings);

/// `model` as a module with the mode and executor of `original`.
std::shared_ptr<PipelineModule> moduleLike(const Module& original, Model model);

/// The part of `model` between the named tensors, with the slots that it uses. An empty list stands for the
/// declared ones.
Model cutModel(const Model& model, const std::vector<std::string>& inputs,
               const std::vector<std::string>& outputs);

/// The model of a PipelineModule as it is, or that of any other module by tracing it over `inputs`.
Model modelOf(Module& module, const VARPS& inputs);

}  // namespace lz
