// Every op must be reached by a row of the table, and every op that gives floats must have a gradient.
#include <gtest/gtest.h>

#include <map>
#include <set>

#include "tests/ops/census.hpp"
#include "tests/ops/trial.hpp"

namespace lz::test {
namespace {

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
  std::map<Op, bool> givesFloats;
  for (const auto& [op, node] : census.reached()) {
    for (const VARP& output : node.outputs()) givesFloats[op] |= isFloating(output.dtype());
  }
  for (const OpInfo& info : allOps()) {
    if (isExempt(info)) continue;
    const auto found = givesFloats.find(info.op);
    if (found == givesFloats.end()) {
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
