// Changes the variables of a layer, or the variables and the graphs of a PipelineModule.
#pragma once

#include "express/model.hpp"
#include "train/weights/sites.hpp"

namespace lz {

/// Gets each op of a graph as a formula over its operands as they now are, and returns what stands for it.
/// `training` is the mode of that graph.
using GraphRule = std::function<VARP(const VARP& result, bool training)>;

/// The parameter or codes that an op uses as a layer would, and how. The variable is empty for any other op.
struct UsedWeight {
  VARP stored;
  WeightUse use = WeightUse::Dense;
  Shape shape;
  /// What the layer reads.
  VARP input;
};
UsedWeight weightUsedBy(const VARP& result);

/// Gives the results of one instruction from its operands. Results that nothing reads may be left off.
using GraphStep = std::function<VARPS(const Instruction&, VARPS operands)>;
/// Variables of a graph, and what to read in their place.
using Substitutes = std::map<const Node*, std::function<VARP()>>;
/// Records `graph` anew, an instruction at a time.
Recording rebuiltGraph(const Model& model, const ModelGraph& graph, const Substitutes& substitutes,
                       const GraphStep& step);

class ModuleEdit {
 public:
  explicit ModuleEdit(Module& owner);

  void add(const std::string& name, const VARP& variable, bool persistent = true);
  void remove(const std::string& name);
  /// Adds `variable` under every name of the variable `like`, each with `suffix` in place of `oldSuffix`.
  void addBeside(const std::string& like, std::string_view oldSuffix, std::string_view suffix,
                 const VARP& variable);
  /// A graph will read what `expression` builds, where it read `variable`.
  void substitute(const VARP& variable, std::function<VARP()> expression);

  /// A layer has no graph, and its changes have taken effect already. `rule` may be empty.
  void commit(const GraphRule& rule);
  /// Shows a graph's ops to `visit`, and changes nothing.
  void inspect(const std::function<void(const VARP& result)>& visit) const;
  const std::vector<ModelSlot>& graphSlots() const { return model_.slots; }

 private:
  Recording rebuilt(const ModelGraph& graph, bool training, const GraphRule& rule) const;

  Module& owner_;
  PipelineModule* graph_;
  Model model_;
  /// The table of slots after the edit.
  std::vector<ModelSlot> slots_;
  Substitutes substitutes_;
};

/// Calls `change` once for each owner, with its sites, and commits the rule that it returns.
void editOwners(const WeightSites& sites,
                const std::function<GraphRule(ModuleEdit&, const WeightSites&)>& change);

}  // namespace lz
