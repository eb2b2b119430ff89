// Fitting a model to a new task: choosing parameters by name, splitting a graph, and replacing its head.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "lazulite/pipeline_module.hpp"

namespace lz {

/// A parameter with everything that a pattern can call it.
struct ParameterNames {
  /// As in `namedParameters`.
  std::string path;
  VARP value;
  /// Its paths, then for a loaded model the nodes that use it ("/layer1/layer1.0/conv1/Conv") and the path
  /// that those suggest for it ("layer1.0.conv1.weight").
  std::vector<std::string> names;
};
std::vector<ParameterNames> parameterNames(const Module& module);

/// The parameters of which any name matches a shell pattern such as "layer[12].*", each once, under its
/// path. `Module::freeze` chooses the same way.
NamedVariables findParameters(const Module& module, const std::string& pattern);

/// `rest` over the outputs of `trunk` computes what the whole model does. Both share its parameters and
/// buffers, and start in its mode.
struct ModelParts {
  std::shared_ptr<PipelineModule> trunk;
  std::shared_ptr<PipelineModule> rest;
};

/// Splits at tensors from `tensorNames`. The trunk gives them first, then whatever else the rest needs from
/// before the cut, such as a mask or a shape.
ModelParts splitAt(const PipelineModule& model, const std::vector<std::string>& tensors);

/// Splits where trainable parameters begin, so that the trunk's outputs can be computed once, in eval mode.
/// Dropout after the last frozen parameter goes to the rest. The trunk is null if it would hold no parameter.
ModelParts splitFrozen(const PipelineModule& model);

/// The last linear layer or convolution before the model's first output.
struct Head {
  /// The tensor that it reads. A traced model may have no name for it.
  std::string features;
  /// Its weight, then its bias if it has one.
  std::vector<std::string> parameters;
  int64_t featureCount = 0;
  int64_t classCount = 0;
};

/// Throws if the first output does not come from such a layer.
Head findHead(const PipelineModule& model);

/// The model with a freshly drawn head for `classCount` classes, whose parameters have the old one's names.
/// Its only output is the scores: a softmax, sigmoid or ReLU after the old head is left out. All other
/// parameters are shared.
std::shared_ptr<PipelineModule> replaceHead(const PipelineModule& model, int64_t classCount);

/// The model up to the tensor `features`, followed by `head`, whose parameters are named "head.*".
/// It shares the parameters of both. An empty name stands for the tensor that the old head reads.
std::shared_ptr<PipelineModule> replaceHead(const PipelineModule& model, const std::string& features,
                                            const ModulePtr& head);

}  // namespace lz
