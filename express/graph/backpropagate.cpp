#include "express/graph/backpropagate.hpp"

#include <algorithm>

#include "core/fork_safe_mutex.hpp"
#include "core/message.hpp"
#include "express/apply.hpp"
#include "express/graph/context.hpp"
#include "express/graph/interruption.hpp"
#include "express/graph/slot.hpp"
#include "express/op_rules.hpp"
#include "lazulite/ops/elementwise.hpp"

namespace lz {
namespace {

/// The tracked outputs under `ys`, each with a cell that gathers its gradient.
struct Tape {
  std::vector<NodePtr> nodes;
  /// For each node, the cell of its first output.
  std::vector<int> firstCell;
  /// For each node, the cell of each input; -1 where that leads to no x.
  std::vector<std::vector<int>> inputCells;
  std::vector<int> yCells;
  std::vector<int> xCells;
  std::vector<bool> leadsToX;
};

Tape recordTape(const VARPS& ys, const VARPS& xs) {
  // Nothing that is older than every x can depend on one.
  uint64_t oldest = UINT64_MAX;
  for (const VARP& x : xs) oldest = std::min(oldest, x.node()->role == Role::Slot ? 0 : x.node()->sequence);

  const Lock lock(LockRank::Graph);
  const Walk walk;
  Tape tape;
  tape.nodes = walk.collect(ys, [&](Node& node, int index) {
    return node.sequence >= oldest && (node.output(index).tracked || node.role == Role::Slot);
  });
  int cells = 0;
  for (const NodePtr& node : tape.nodes) {
    if (node->spent && node->sequence != oldest) failAlreadyStepped();
    tape.firstCell.push_back(cells);
    cells += node->outputCount;
  }
  const auto cellOf = [&](Node& node, int index) {
    const bool onTape = walk.has(node) && (node.output(index).tracked || node.role == Role::Slot);
    return onTape ? tape.firstCell[node.position] + index : -1;
  };
  tape.leadsToX.resize(cells);
  for (const VARP& y : ys) tape.yCells.push_back(cellOf(*y.node(), y.outputIndex()));
  for (const VARP& x : xs) {
    tape.xCells.push_back(cellOf(*x.node(), x.outputIndex()));
    if (tape.xCells.back() >= 0) tape.leadsToX[tape.xCells.back()] = true;
  }
  tape.inputCells.resize(tape.nodes.size());
  for (const NodePtr& node : tape.nodes) {
    std::vector<int> inputs;
    for (const Edge& edge : node->inputs) {
      const int cell = cellOf(*edge.node, edge.index);
      inputs.push_back(cell >= 0 && tape.leadsToX[cell] ? cell : -1);
    }
    if (std::all_of(inputs.begin(), inputs.end(), [](int cell) { return cell < 0; })) continue;
    tape.inputCells[node->position] = std::move(inputs);
    std::fill_n(tape.leadsToX.begin() + tape.firstCell[node->position], node->outputCount, true);
  }
  return tape;
}

// NOLINTBEGIN(misc-no-recursion): as deep as composite ops nest, whatever the graph's size
Gradients throughDecomposition(const Expr& node, const VARPS& dys, const std::vector<int>& inputCells) {
  // An alias for each operand keeps their gradients apart, and stops the walk.
  VARPS operands = node.inputs();
  VARPS wanted;
  for (size_t i = 0; i < operands.size(); ++i) {
    const Type& type = declaredType(operands[i]);
    if (!isFloating(type.dtype)) continue;
    operands[i] = {makeNode(Op::Reshape, Role::Value, {operands[i]}, {{"shape", type.shape}}, {type}), 0};
    outputOf(operands[i]).tracked = true;
    if (inputCells[i] >= 0) wanted.push_back(operands[i]);
  }
  const VARPS found =
      backpropagate(rulesOf(node.node()->op).decompose(operands, node.attributes()), dys, wanted);
  Gradients gradients(operands.size());
  for (size_t i = 0, next = 0; i < operands.size(); ++i) {
    if (inputCells[i] >= 0) gradients[i] = found[next++];
  }
  return gradients;
}

Gradients gradientsOf(const Expr& node, const VARPS& dys, const std::vector<int>& inputCells) {
  const OpRules& rules = rulesOf(node.node()->op);
  if (rules.gradientOfAll != nullptr) return rules.gradientOfAll(node, dys);
  if (rules.gradient != nullptr) return dys[0] ? rules.gradient(node, dys[0]) : Gradients();
  if (rules.decompose != nullptr) return throughDecomposition(node, dys, inputCells);
  fail("grad: ", node.opName(), " has no gradient");
}

void accumulate(VARP& cell, const VARP& gradient, const Type& type) {
  VARP fitted = declaredType(gradient).shape == type.shape ? gradient : sumToShape(gradient, type.shape);
  if (fitted.dtype() != type.dtype) fitted = cast(fitted, type.dtype);
  cell = cell ? cell + fitted : fitted;
}

}  // namespace

VARPS backpropagate(const VARPS& ys, const VARPS& dys, const VARPS& xs) {
  const Tape tape = recordTape(ys, xs);
  VARPS cells(tape.leadsToX.size());
  for (size_t i = 0; i < ys.size(); ++i) {
    if (dys[i] && tape.yCells[i] >= 0) accumulate(cells[tape.yCells[i]], dys[i], declaredType(ys[i]));
  }
  for (size_t position = tape.nodes.size(); position-- > 0;) {
    const NodePtr& node = tape.nodes[position];
    const std::vector<int>& inputCells = tape.inputCells[position];
    if (inputCells.empty()) continue;
    const auto first = cells.begin() + tape.firstCell[position];
    const VARPS arriving(first, first + node->outputCount);
    if (std::none_of(arriving.begin(), arriving.end(), [](const VARP& dy) { return !!dy; })) continue;

    allowInterruption();
    const BuildAs scope(node->precision, node->executor);
    const Gradients gradients =
        node->op == Op::Version ? arriving : gradientsOf(Expr(node), arriving, inputCells);
    for (size_t i = 0; i < std::min(gradients.size(), inputCells.size()); ++i) {
      if (!gradients[i] || inputCells[i] < 0) continue;
      const Type& type = (node->op == Op::Version ? node->output() : node->inputs[i].output()).type;
      accumulate(cells[inputCells[i]], gradients[i], type);
    }
  }
  VARPS results;
  for (const int cell : tape.xCells) results.push_back(cell >= 0 ? cells[cell] : VARP());
  return results;
}
// NOLINTEND(misc-no-recursion)

void failAlreadyStepped() {
  fail("a gradient was asked for through a value that an optimizer step has already used; build the forward ",
       "pass again, or cut the value off with stopGradient (detach in Python)");
}

}  // namespace lz
