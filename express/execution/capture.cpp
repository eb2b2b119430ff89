#include "express/execution/capture.hpp"

#include <algorithm>

#include "core/fork_safe_mutex.hpp"
#include "core/message.hpp"
#include "express/graph/backpropagate.hpp"
#include "express/graph/slot.hpp"

namespace lz {
namespace {

bool isWeight(const Node& node) { return node.op == Op::Version && node.weightDepth == 0; }

bool isCheapToRepeat(Op op) {
  const OpClass opClass = infoOf(op).opClass;
  return opClass == OpClass::Elementwise || opClass == OpClass::View || op == Op::Transpose;
}

/// Small numbers as one word, 16 bits for each but the first.
template <typename... Numbers>
uint64_t packed(Numbers... numbers) {
  uint64_t word = 0;
  ((word = word << 16U | static_cast<uint64_t>(numbers)), ...);
  return word;
}

/// Reads one node's operands from `Capture::operands_`, and moves on to the next node's.
std::span<const ValueId> takeOperands(const ValueId*& next) {
  const std::span operands(next + 1, static_cast<size_t>(*next));
  next += 1 + operands.size();
  return operands;
}

}  // namespace

Capture::Capture(const VARPS& roots, Purpose purpose) : purpose_(purpose) {
  const Lock lock(LockRank::Graph);
  mayBeALoss_ = roots.size() == 1 && outputOf(roots[0]).tracked && outputOf(roots[0]).type.count() == 1;
  const Walk walk;
  nodes_ = walk.collect(roots, [&](Node& node, int index) {
    const Output& output = node.output(index);
    if (node.op == Op::Version || node.op == Op::Placeholder) return false;
    if (!output.value) {
      if (node.spent) failAlreadyStepped();
      return true;
    }
    if (!output.tracked || node.spent) return false;
    mayBeALoss_ = false;  // a step would go further than this read
    return purpose == Purpose::Step;
  });
  size_t edges = 0;
  for (const NodePtr& node : nodes_) {
    for (int index = 0; index < node->outputCount; ++index) node->output(index).position = firstLeafId_++;
    edges += node->inputs.size();
  }
  operands_.reserve(nodes_.size() + edges);
  leaves_.reserve(edges);

  thread_local Hasher scratchHasher;
  thread_local std::vector<int> scratchHolds;
  Hasher& hasher = scratchHasher;
  std::vector<int>& holdsInside = scratchHolds;
  hasher.clear();
  holdsInside.assign(firstLeafId_, 0);
  for (const NodePtr& node : nodes_) {
    hasher.add(node->attributes.hash(),
               packed(node->inputs.size(), node->op,
                      static_cast<int>(node->precision) * 2 + (node->isTracked() ? 1 : 0)));
    operands_.push_back(static_cast<ValueId>(node->inputs.size()));
    for (const Edge& edge : node->inputs) {
      const ValueId id = operands_.emplace_back(idOf(walk, edge.node, edge.index, hasher));
      if (id < firstLeafId_ && edge.holds()) ++holdsInside[id];
    }
  }

  for (const VARP& root : roots) {
    const ValueId id = idOf(walk, root.node(), root.outputIndex(), hasher);
    results_.push_back({root.node().get(), root.outputIndex(), id});
    if (id < firstLeafId_) holdsInside[id] = INT32_MAX;
  }
  if (purpose != Purpose::Lowering) addHeldResults(holdsInside, hasher);
  hasher.add(nodes_.size(), roots.size());
  key_ = hasher.digest();
}

void Capture::addHeldResults(std::vector<int>& holdsInside, Hasher& hasher) {
  // A C++ expression's temporaries are held while it is read. Storing them would undo fusion, so a read
  // leaves lazy what a few element-wise ops can compute again from stored results.
  constexpr int kLongestLazyChain = 6;
  const bool storesAll = purpose_ == Purpose::Step || mayBeALoss_;
  // An output's entry turns into the number of ops between it and stored results.
  std::vector<int>& chain = holdsInside;
  const ValueId* next = operands_.data();
  for (const NodePtr& node : nodes_) {
    int length = isCheapToRepeat(node->op) && !storesAll ? 1 : kLongestLazyChain + 1;
    for (const ValueId id : takeOperands(next))
      length = std::max(length, id < firstLeafId_ ? chain[id] + 1 : 1);
    for (int index = 0; index < node->outputCount; ++index) {
      const Output& output = node->output(index);
      const bool isRoot = holdsInside[output.position] == INT32_MAX;
      const bool stores =
          !output.value && output.holds > holdsInside[output.position] && length > kLongestLazyChain;
      chain[output.position] = stores || isRoot ? 0 : length;
      if (!stores) continue;
      results_.push_back({node.get(), index, output.position});
      hasher.add(output.position);
    }
  }
}

ValueId Capture::idOf(const Walk& walk, const NodePtr& owner, int index, Hasher& hasher) {
  Node& node = *owner;
  Output& output = node.output(index);
  ValueId id = output.position;
  if (!walk.has(node)) {
    // `position` may be left from an earlier walk, so it counts only if it points back here.
    const auto known = static_cast<size_t>(output.position);
    if (known >= leaves_.size() || leaves_[known].node != owner || leaves_[known].index != index) {
      if (!output.value && purpose_ != Purpose::Lowering) {
        fail("a value was read while a plan was being built; a gradient or update rule must stay lazy");
      }
      output.position = static_cast<int>(leaves_.size());
      leaves_.push_back({owner, index, output.value.storage()});
      hasher.addType(output.type);
      hasher.add(packed(isWeight(node), node.spent, output.tracked));
    }
    id = firstLeafId_ + output.position;
  }
  hasher.add(id);
  return id;
}

Program Capture::toProgram() const {
  Program program;
  program.values.reserve(2 * (firstLeafId_ + leaves_.size()));  // passes add more
  program.instructions.reserve(nodes_.size());
  const ValueId* next = operands_.data();
  for (const NodePtr& owner : nodes_) {
    Node& node = *owner;
    const std::span<const ValueId> operands = takeOperands(next);
    Instruction instruction{node.op, node.attributes, {operands.begin(), operands.end()}, {}, node.precision};
    for (int index = 0; index < node.outputCount; ++index) {
      instruction.outputs.push_back(program.addValue({node.output(index).type}));
    }
    program.instructions.push_back(std::move(instruction));
  }
  for (const Leaf& leaf : leaves_) {
    program.values[program.addInput(leaf.node->output(leaf.index).type)].stable = isWeight(*leaf.node);
  }
  for (const Result& result : results_) program.outputs.push_back(result.id);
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
  // Backwards, so that whatever still holds a node is known by its turn.
  for (auto at = nodes_.rbegin(); at != nodes_.rend(); ++at) {
    const NodePtr& node = *at;
    if (node->outputCount == 1 && !node->output().value && node->output().holds > 0) continue;
    for (Edge& edge : node->inputs) edge.letGo();
    // A gradient needs the graph under a tracked result, and a formula the weights under a value.
    bool isFinal = !node->isTracked() && (node->weightDepth == Node::kNotOverWeights || !node->overSlots);
    for (int index = 0; isFinal && index < node->outputCount; ++index) isFinal = !!node->output(index).value;
    if (isFinal) node->inputs.clear();
  }
}

void Capture::cancelEffects() const { std::for_each(nodes_.rbegin(), nodes_.rend(), lz::cancelEffects); }

void Capture::spend(const std::vector<bool>& trained) const {
  const Lock lock(LockRank::Graph);
  std::vector<bool> reached(firstLeafId_);
  reached.insert(reached.end(), trained.begin(), trained.end());
  const ValueId* next = operands_.data();
  ValueId nextId = 0;
  for (const NodePtr& owner : nodes_) {
    Node& node = *owner;
    const std::span<const ValueId> operands = takeOperands(next);
    const ValueId firstId = std::exchange(nextId, nextId + node.outputCount);
    if (!node.isTracked() ||
        std::none_of(operands.begin(), operands.end(), [&](ValueId id) { return reached[id]; }))
      continue;
    for (int index = 0; index < node.outputCount; ++index) {
      reached[firstId + index] = node.output(index).tracked;
      node.spent |= !!node.output(index).value;
    }
    if (!node.spent) continue;
    node.inputs.clear();
    node.earlierRead.reset();
  }
}

}  // namespace lz
