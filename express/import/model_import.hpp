// What every reader of a foreign format shares: it builds formulas with the op functions, and this makes
// them a model that trains.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "express/model.hpp"

namespace lz {

/// The layer's path in a node's name: "/layer1/layer1.0/conv1/Conv" gives "layer1.0.conv1". Empty if it has
/// none.
std::string scopeInName(const std::string& name);

class ModelImport {
 public:
  ModelImport();
  ~ModelImport();
  ModelImport(const ModelImport&) = delete;
  ModelImport& operator=(const ModelImport&) = delete;

  /// A tensor from the file's table of weights. It can be read at once, but floating-point arithmetic on it
  /// must stay in the graph: `finish` decides whether it is a parameter, a buffer or a constant, unless the
  /// file declares its `kind`.
  VARP stored(const std::string& name, Tensor contents, std::optional<Kind> kind = {});
  /// A tensor that a node holds. It can become a parameter only in a file without stored weights.
  VARP inlined(const std::string& name, Tensor contents);
  /// `source` under another name. Exporters merge equal weights this way, so a stored one becomes two.
  VARP alias(const std::string& name, const VARP& source);
  /// Says that `setting`, if it is a stored tensor, is no weight, like the scale of a quantised tensor.
  void keepFixed(const VARP& setting);

  /// Notes a converted node, for name patterns and errors. `scope` is the dotted path of the layer that it
  /// came from, where the file gives one apart from the name. Variables may be empty.
  void addNode(const std::string& name, const VARPS& outputs, const std::string& scope = {});

  /// Records the graph, sorts the stored tensors, joins what the exporter took apart and frees a batch of 1.
  /// Inner tensors keep the names of their formulas.
  Model finish(const NamedVariables& inputs, const NamedVariables& outputs);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace lz
