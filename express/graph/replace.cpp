// Builds a graph again with some of its variables replaced.
#include <map>

#include "core/fork_safe_mutex.hpp"
#include "core/message.hpp"
#include "express/graph/slot.hpp"
#include "express/graph/values.hpp"

namespace lz {

VARPS replace(const VARPS& outputs, const std::vector<Replacement>& replacements) {
  struct Substitute {
    VARP variable;
    /// Null for a variable that was built again.
    const Replacement* request = nullptr;
  };
  std::map<std::pair<const Node*, int>, Substitute> substitutes;
  for (const Replacement& replacement : replacements) {
    const Node& from = nodeOf(replacement.from);
    const Substitute substitute = {VARP(replacement.to.expr().node(), replacement.to.outputIndex()),
                                   &replacement};
    substitutes[{&from, replacement.from.outputIndex()}] = substitute;
    if (const NodePtr recipe = from.recipe.lock())
      substitutes[{recipe.get(), replacement.from.outputIndex()}] = substitute;
  }
  std::vector<bool> found(replacements.size());
  const auto substituteFor = [&](const VARP& variable) {
    const NodePtr* slot = slotUnder(nodeOf(variable));
    const auto entry =
        substitutes.find({(slot != nullptr ? *slot : variable.node()).get(), variable.outputIndex()});
    if (entry == substitutes.end()) return variable;
    if (entry->second.request != nullptr) found[entry->second.request - replacements.data()] = true;
    return entry->second.variable;
  };

  for (const VARP& output : outputs) nodeOf(output);
  Lock lock(LockRank::Graph);
  const std::vector<NodePtr> nodes = Walk().collect(outputs, [&](const Node& node, int index) {
    return node.op != Op::Version && !substitutes.contains({&node, index});
  });
  lock.unlock();
  for (const NodePtr& node : nodes) {
    VARPS operands;
    bool changed = false;
    for (size_t i = 0; !node->inputs.empty() && i < operandCountOf(*node); ++i) {
      operands.push_back(substituteFor(node->inputs[i].variable()));
      changed |= !operands.back().isSame(node->inputs[i].variable());
    }
    if (!changed) continue;
    const VARPS rebuilt = applyAgain(*node, operands);
    for (int i = 0; i < static_cast<int>(rebuilt.size()); ++i) {
      if (rebuilt[i].name().empty()) rebuilt[i].setName(node->output(i).name);
      substitutes.try_emplace({node.get(), i}, Substitute{rebuilt[i]});
    }
  }

  VARPS results;
  for (const VARP& output : outputs) results.push_back(substituteFor(output));
  for (size_t i = 0; i < found.size(); ++i) {
    if (found[i]) continue;
    fail("replace: variable ", i, " (", replacements[i].from.type(), ") is not in the graph of the outputs; ",
         "a value that needs no gradient lets go of its graph once it is read");
  }
  return results;
}

}  // namespace lz
