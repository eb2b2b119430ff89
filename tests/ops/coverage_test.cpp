// Every op must be reached by a row of the table, and every op that gives floats must have a gradient.
#include <gtest/gtest.h>

#include <map>
#include <set>

#include "express/op_rules.hpp"
#include "lazulite/ops/creation.hpp"
#include "tests/ops/trial.hpp"

namespace lz::test {
namespace {

/// Follows graphs into the decompositions and gradient rules of their ops.
class Census {
 public:
  /// For each op that was reached, whether it gave floats.
  const std::map<Op, bool>& reached() const { return reached_; }

  /// `depth` is the number of gradients still to follow; a negative one stands for formulas, which no rule
  /// sees.
  void walk(const VARPS& roots, int depth) {
    for (const VARP& root : roots) {
      if (!root || !seen_.insert(root.node()).second) continue;
      const Expr node = root.expr();
      walk(node.inputs(), depth);
      const std::optional<Op> op = opNamed(node.opName());
      if (!op || infoOf(*op).opClass == OpClass::Internal) continue;

      VARPS dys;
      for (const VARP& output : node.outputs()) {
        reached_[*op] |= isFloating(output.dtype());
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
  std::map<Op, bool> reached_;
};

/// Differentiation, control flow and user ops have tests of their own, and only passes make the last two.
bool isExempt(const OpInfo& info) {
  const std::set<Op> exempt{Op::If,           Op::While,  Op::Scan,        Op::CustomGradient,
                            Op::CustomKernel, Op::MulAdd, Op::PackedMatMul};
  return info.opClass == OpClass::Internal || info.op == Op::StopGradient || info.op == Op::Grad ||
         exempt.contains(info.op);
}

TEST(Coverage, EveryOpHasARowAndEveryFloatingOpAGradient) {
  Census census;
  for (const OpCase& row : allCases()) {
    const Trial trial(row);
    census.walk(trial.call(trial.variables(trial.values())), row.gradientOrder);
    census.walk(trial.call(trial.slots()), -1);
  }
  for (const OpInfo& info : allOps()) {
    if (isExempt(info)) continue;
    const auto found = census.reached().find(info.op);
    if (found == census.reached().end()) {
      ADD_FAILURE() << "no row reaches " << info.name;
      continue;
    }
    const OpRules& rules = rulesOf(info.op);
    const bool hasGradient =
        rules.gradient != nullptr || rules.gradientOfAll != nullptr || rules.decompose != nullptr;
    EXPECT_TRUE(hasGradient || !found->second) << info.name << " gives floats but has no gradient";
  }
}

}  // namespace
}  // namespace lz::test
