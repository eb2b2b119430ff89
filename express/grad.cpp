// `grad`, and the rules of the ops that make up a graph's structure.
#include "lazulite/grad.hpp"

#include <algorithm>

#include "core/fork_safe_mutex.hpp"
#include "core/message.hpp"
#include "express/apply.hpp"
#include "express/function.hpp"
#include "express/graph/backpropagate.hpp"
#include "express/graph/formula.hpp"
#include "express/graph/slot.hpp"
#include "express/op_rules.hpp"
#include "lazulite/ops/creation.hpp"

namespace lz {
namespace {

/// Operands: y, the seed, then the variables to differentiate by.
VARPS differentiate(const VARPS& in, const Attributes& /*attributes*/) {
  const VARPS xs(in.begin() + 2, in.end());
  for (size_t i = 0; i < xs.size(); ++i) {
    if (outputOf(xs[i]).tracked) continue;
    fail("grad: variable ", i, " (", xs[i].type(),
         ") needs no gradient: it is frozen, a constant, or built from those ",
         "or with gradients off; make it a trainable parameter or an input");
  }
  if (in[1].shape() != in[0].shape())
    fail<ShapeError>("grad: the seed is ", in[1].type(), " but the result ", in[0].type());
  if (in[0].node()->spent) failAlreadyStepped();
  VARPS gradients = backpropagate({currentValue(in[0])}, {currentValue(in[1])}, xs);
  for (size_t i = 0; i < xs.size(); ++i) {
    if (!gradients[i]) gradients[i] = zerosLike(xs[i]);
  }
  return gradients;
}

VARPS expandCall(const VARPS& operands, const Attributes& attributes) {
  return functionOf(attributes).expand(operands);
}

}  // namespace

VARPS grad(const VARP& y, const VARPS& xs, const VARP& seed) {
  if (const Type type = y.type(); !seed && type.count() != 1 && type.count() != kFree) {
    fail<ShapeError>("grad: the result has the shape ", type.shape, "; sum it, or give a seed of that shape");
  }
  if (xs.empty()) return {};
  VARPS operands = {y, seed ? seed : onesLike(y)};
  operands.insert(operands.end(), xs.begin(), xs.end());
  return applyAll(Op::Grad, operands);
}

VARP stopGradient(const VARP& x) { return apply(Op::StopGradient, {x}); }

VARPS trainableParameters(const VARP& y) {
  const VARP value = currentValue(y);
  const Lock lock(LockRank::Graph);
  const Walk walk;
  const std::vector<NodePtr> nodes = walk.collect(
      {value}, [](Node& node, int index) { return node.output(index).tracked && node.op != Op::Version; });
  VARPS parameters;
  const auto note = [&](Node& node) {
    const NodePtr* slot = slotUnder(node);
    if (slot == nullptr || !node.output().tracked || (*slot)->slot->kind != Kind::Parameter) return;
    if ((*slot)->output().tracked && walk.mark(**slot)) parameters.emplace_back(*slot, 0);
  };
  note(*value.node());
  for (const NodePtr& node : nodes) {
    for (const Edge& edge : node->inputs) note(*edge.node);
  }
  return parameters;
}

RuleRows structureRules() {
  return {
      {Op::Grad, nullptr, differentiate}, {Op::Call, nullptr, expandCall}, {Op::StopGradient, zeroGradient}};
}

}  // namespace lz
