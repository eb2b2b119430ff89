// A module that is a recorded graph: what `Module::load`, `Module::extract` and `trace` give.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "lazulite/module.hpp"

namespace lz {

struct Model;

/// Calls may come from several threads at once.
class PipelineModule final : public Module {
 public:
  /// It starts in eval mode.
  explicit PipelineModule(Model model);
  LZ_CLONABLE(PipelineModule)

  VARPS onForward(const VARPS& inputs) override;
  /// `forward` with each input under its name, in any order.
  VARPS forwardByName(const NamedVariables& inputs);

  std::vector<std::string> inputNames() const;
  std::vector<std::string> outputNames() const;
  /// The inner tensors that `LoadOptions` can choose, in the order in which they are computed.
  std::vector<std::string> tensorNames() const;
  ModuleInfo info() const override;

  /// The graphs over the present parameters and buffers: what a format's writer stores.
  Model model() const;
  /// Becomes `model`, with its parameters and buffers, and keeps its mode. No call may be under way.
  void setModel(Model model);

  /// Text that is saved with the model, such as class names.
  const std::map<std::string, std::string>& metadata() const { return metadata_; }
  void setMetadata(const std::string& key, std::string value) { metadata_[key] = std::move(value); }
  /// What name patterns may call the parameter or buffer at `path` besides: see `ParameterNames`.
  std::vector<std::string> nodeNamesOf(const std::string& path) const;

 private:
  struct Graphs;

  void requireDeclaredTypes(const VARPS& inputs) const;

  std::shared_ptr<const Graphs> graphs_;
  std::vector<Weight> slots_;
  std::map<std::string, std::string> metadata_;
};

/// Records what `module` does in eval and in training mode. The result shares its parameters and buffers.
///
/// Each of `inputs` is a declaration or an example. A declaration is an `input()`, whose name and free
/// dimensions are kept; if it has been written, tracing starts from the sizes of its contents. Any other
/// variable is an example, of which the leading axis is left free. A size that the module reads from a free
/// dimension follows that dimension; where it would be baked in, tracing throws.
std::shared_ptr<PipelineModule> trace(Module& module, const VARPS& inputs,
                                      const std::vector<std::string>& outputNames = {});

}  // namespace lz
