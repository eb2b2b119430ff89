// Finds the ops that the rows of the table reach.
#pragma once

#include <set>

#include "express/op_rules.hpp"
#include "lazulite/ops/creation.hpp"

namespace lz::test {

/// Follows graphs into the decompositions and gradient rules of their ops.
class Census {
 public:
  /// Every node that was reached, but for those of internal ops.
  const std::vector<std::pair<Op, Expr>>& reached() const { return reached_; }

  /// `depth` is the number of gradients still to follow; a negative one stands for formulas, which no rule
  /// sees.
  void walk(const VARPS& roots, int depth) {
    for (const VARP& root : roots) {
      if (!root || !seen_.insert(root.node()).second) continue;
      const Expr node = root.expr();
      walk(node.inputs(), depth);
      const std::optional<Op> op = opNamed(node.opName());
      if (!op || infoOf(*op).opClass == OpClass::Internal) continue;
      reached_.emplace_back(*op, node);
      VARPS dys;
      for (const VARP& output : node.outputs()) {
        if (depth > 0) dys.push_back(dys.empty() && isFloating(output.dtype()) ? onesLike(output) : VARP());
      }
      const OpRules& rules = rulesOf(*op);
      if (depth >= 0 && rules.decompose != nullptr)
        walk(rules.decompose(node.inputs(), node.attributes()), depth);
      if (dys.empty() || !dys[0]) continue;
      if (rules.gradient != nullptr) walk(rules.gradient(node, dys[0]), depth - 1);
      if (rules.gradientOfAll != nullptr) walk(rules.gradientOfAll(node, dys), depth - 1);
    }
  }

 private:
  std::set<std::shared_ptr<Node>> seen_;
  std::vector<std::pair<Op, Expr>> reached_;
};

}  // namespace lz::test
