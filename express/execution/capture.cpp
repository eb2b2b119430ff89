#include "express/execution/capture.hpp"

#include <algorithm>

#include "core/fork_safe_mutex.hpp"
#include "core/message.hpp"
#include "express/graph/backpropagate.hpp"

namespace lz {
namespace {

bool isWeight(const Node& node) { return node.op == Op::Version && node.weightDepth == 0; }

}  // namespace

Capture::Capture(const VARPS& roots, Purpose purpose) : purpose_(purpose) {
  const Lock lock(LockRank::Graph);
  const Walk walk;
  nodes_ = walk.collect(roots, [&](Node& node, int index) {
    const Output& output = node.output(index);
    if (node.op == Op::Version || node.op == Op::Placeholder) return false;
    if (!output.value) {
      if (node.spent) failAlreadyStepped();
      return true;
    }
    if (!output.tracked || node.spent) return false;
    servesStep_ = false;
    return purpose == Purpose::Step;
  });
  firstIds_.reserve(nodes_.size());
  for (const NodePtr& node : nodes_)
    firstIds_.push_back(std::exchange(firstLeafId_, firstLeafId_ + node->outputCount));

  thread_local Hasher hasher;
  hasher.clear();
  std::vector<int> holdsInside(firstLeafId_);
  for (const NodePtr& node : nodes_) {
    hasher.add(node->op, node->attributes.hash(),
               node->inputs.size() << 16U | static_cast<size_t>(node->precision) << 1U |
                   static_cast<size_t>(node->isTracked()));
    for (const Edge& edge : node->inputs) {
      const ValueId id = idOf(walk, *edge.node, edge.index, edge.node, hasher);
      operands_.push_back(id);
      if (id < firstLeafId_ && edge.holds()) ++holdsInside[id];
    }
    operandEnds_.push_back(operands_.size());
  }

  for (const VARP& root : roots) {
    results_.push_back({root.node().get(), root.outputIndex()});
    resultIds_.push_back(idOf(walk, *root.node(), root.outputIndex(), root.node(), hasher));
    if (resultIds_.back() < firstLeafId_) holdsInside[resultIds_.back()] = INT32_MAX;
  }
  for (size_t i = 0; purpose != Purpose::Lowering && i < nodes_.size(); ++i) {
    for (int index = 0; index < nodes_[i]->outputCount; ++index) {
      const Output& output = nodes_[i]->output(index);
      if (output.value || output.holds <= holdsInside[firstIds_[i] + index]) continue;
      results_.push_back({nodes_[i].get(), index});
      resultIds_.push_back(firstIds_[i] + index);
      hasher.add(resultIds_.back());
    }
  }
  hasher.add(nodes_.size(), roots.size());
  key_ = hasher.digest();
}

ValueId Capture::idOf(const Walk& walk, Node& node, int index, const NodePtr& owner, Hasher& hasher) {
  Output& output = node.output(index);
  ValueId id = kNoValue;
  if (walk.has(node)) {
    id = firstIds_[node.position] + index;
  } else {
    // `position` may be left from an earlier walk, so it counts only if it points back here.
    const auto known = static_cast<size_t>(output.position);
    if (known >= leaves_.size() || leaves_[known].node != owner || leaves_[known].index != index) {
      if (!output.value && purpose_ != Purpose::Lowering) {
        fail("a value was read while a plan was being built; a gradient or update rule must stay lazy");
      }
      output.position = static_cast<int>(leaves_.size());
      leaves_.push_back({owner, index, output.value.storage()});
      hasher.addType(output.type);
      hasher.add(isWeight(node) << 2U | node.spent << 1U | static_cast<unsigned>(output.tracked));
    }
    id = firstLeafId_ + output.position;
  }
  hasher.add(id);
  return id;
}

Program Capture::toProgram() const {
  Program program;
  program.values.reserve(firstLeafId_ + leaves_.size());
  program.instructions.reserve(nodes_.size());
  for (size_t i = 0; i < nodes_.size(); ++i) {
    Node& node = *nodes_[i];
    const ValueId* operands = operands_.data();
    Instruction instruction{node.op,
                            node.attributes,
                            {operands + (i == 0 ? 0 : operandEnds_[i - 1]), operands + operandEnds_[i]},
                            {},
                            node.precision};
    for (int index = 0; index < node.outputCount; ++index) {
      instruction.outputs.push_back(program.addValue({node.output(index).type}));
    }
    program.instructions.push_back(std::move(instruction));
  }
  for (const Leaf& leaf : leaves_) {
    program.values[program.addInput(leaf.node->output(leaf.index).type)].stable = isWeight(*leaf.node);
  }
  program.outputs = resultIds_;
  return program;
}

void Capture::commit(const std::vector<Tensor>& results) const {
  const Lock lock(LockRank::Graph);
  for (size_t i = 0; i < results_.size(); ++i) {
    Output& output = results_[i].node->output(results_[i].index);
    if (output.value || output.holds == 0) continue;
    output.value = results[i];
    output.dropsWhenUnheld = true;
  }
  for (const NodePtr& node : nodes_) {
    for (Edge& edge : node->inputs) edge.letGo();
    // A gradient needs the graph under a tracked result, and a formula the weights under a value.
    bool isFinal = !node->isTracked() && (node->weightDepth == Node::kNotOverWeights || !node->overSlots);
    for (int index = 0; isFinal && index < node->outputCount; ++index) isFinal = !!node->output(index).value;
    if (isFinal) node->inputs.clear();
  }
}

void Capture::spend(const std::vector<bool>& trained) const {
  const Lock lock(LockRank::Graph);
  std::vector<bool> reached(firstLeafId_);
  reached.insert(reached.end(), trained.begin(), trained.end());
  for (size_t i = 0; i < nodes_.size(); ++i) {
    Node& node = *nodes_[i];
    const auto first = operands_.begin() + static_cast<ptrdiff_t>(i == 0 ? 0 : operandEnds_[i - 1]);
    const auto last = operands_.begin() + static_cast<ptrdiff_t>(operandEnds_[i]);
    if (!node.isTracked() || std::none_of(first, last, [&](ValueId id) { return reached[id]; })) continue;
    for (int index = 0; index < node.outputCount; ++index) {
      reached[firstIds_[i] + index] = node.output(index).tracked;
      node.spent |= !!node.output(index).value;
    }
    if (!node.spent) continue;
    node.inputs.clear();
    node.earlierRead.reset();
  }
}

}  // namespace lz
