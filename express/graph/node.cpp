#include "express/graph/node.hpp"

#include <algorithm>

#include "core/fork_safe_mutex.hpp"
#include "core/message.hpp"
#include "express/graph/context.hpp"

namespace lz {
namespace {

uint64_t nextSequence() {
  static std::atomic<uint64_t> last = 0;
  return last.fetch_add(1, std::memory_order_relaxed) + 1;
}

}  // namespace

Edge::Edge(const VARP& operand, bool holds)
    : node(operand.node()), index(operand.outputIndex()), holds_(holds) {
  if (holds) output().holds.fetch_add(1, std::memory_order_relaxed);
}

Edge::Edge(Edge&& other) noexcept
    : node(std::move(other.node)), index(other.index), holds_(std::exchange(other.holds_, false)) {}

void Edge::letGo() {
  if (std::exchange(holds_, false) && --output().holds == 0) dropUnheld(*node, index);
}

void dropUnheld(Node& node, int index) {
  Output& output = node.output(index);
  if (!output.dropsWhenUnheld) return;
  const Lock lock(LockRank::Graph);
  if (output.holds > 0 || !output.dropsWhenUnheld.exchange(false)) return;
  if (node.formula) {
    node.formula->instances[index].kept = {};
  } else if (node.slot) {
    // Both refer back to the slot, and nobody can see it any more.
    node.slot->keptVersion.reset();
    node.slot->pending = {};
  } else if (!node.inputs.empty()) {
    output.value = {};  // it can be computed again, should a gradient need it
    node.earlierRead.reset();
  }
}

Node::Node(Op operation, Role nodeRole, Type type) : op(operation), role(nodeRole), sequence(nextSequence()) {
  first_.type = std::move(type);
}

Node::Node(Op operation, Role nodeRole, Types types) : Node(operation, nodeRole, std::move(types.at(0))) {
  outputCount = static_cast<int>(types.size());
  if (outputCount > 1) others_ = std::make_unique<Output[]>(outputCount - 1);  // NOLINT(*-avoid-c-arrays)
  for (int i = 1; i < outputCount; ++i) output(i).type = std::move(types[i]);
}

Node::~Node() {
  // Operands wait in a list, which the outermost destructor empties, so a long chain needs no stack. The list
  // runs through the nodes, since a graph is often dropped because memory has run out.
  thread_local NodePtr* waiting = nullptr;
  NodePtr own;
  const bool outermost = waiting == nullptr;
  if (outermost) waiting = &own;
  earlierRead.reset();
  for (Edge& edge : inputs) {
    edge.letGo();
    NodePtr operand = std::move(edge.node);
    if (operand.use_count() != 1) continue;
    operand->nextWaiting_ = std::move(*waiting);
    *waiting = std::move(operand);
  }
  if (!outermost) return;
  while (const NodePtr next = std::move(own)) own = std::move(next->nextWaiting_);
  waiting = nullptr;
}

bool Node::isTracked() {
  for (int i = 0; i < outputCount; ++i) {
    if (output(i).tracked) return true;
  }
  return false;
}

Node& nodeOf(const VARP& variable) {
  if (!variable) fail("the variable is empty: it was never given a value");
  return *variable.node();
}

VARPS outputsOf(const NodePtr& node) {
  VARPS outputs;
  outputs.reserve(node->outputCount);
  for (int i = 0; i < node->outputCount; ++i) outputs.emplace_back(node, i);
  return outputs;
}

NodePtr makeNode(Op op, Role role, const VARPS& operands, Attributes attributes, Types types) {
  const Context& settings = context();
  auto node = std::make_shared<Node>(op, role, std::move(types));
  node->attributes = std::move(attributes);
  node->executor = settings.executor;
  node->inputs.reserve(operands.size());
  bool tracked = false;
  int weightDepth = 0;
  for (const VARP& operand : operands) {
    const Node& source = *operand.node();
    // Only the user's handles hold a formula.
    node->inputs.emplace_back(operand, source.role != Role::Formula);
    tracked |= node->inputs.back().output().tracked;
    node->overSlots |= source.overSlots;
    weightDepth = std::max(weightDepth, source.weightDepth + 1);
    if (!node->executor) node->executor = source.executor;
  }
  if (settings.gradEnabled && op != Op::StopGradient) {
    node->weightDepth = static_cast<uint8_t>(std::min<int>(weightDepth, Node::kNotOverWeights));
    for (int i = 0; i < node->outputCount; ++i) {
      node->output(i).tracked = tracked && isFloating(node->output(i).type.dtype);
    }
  }
  node->precision = settings.precision ? *settings.precision
                                       : (node->executor ? node->executor : Executor::global())->precision();
  return node;
}

VARP placeholder(Type type, bool tracked) {
  auto node = std::make_shared<Node>(Op::Placeholder, Role::Value, std::move(type));
  node->output().tracked = tracked && isFloating(node->output().type.dtype);
  return {std::move(node), 0};
}

Walk::Walk() {
  static uint64_t last = 0;
  mark_ = ++last;
}

void Walk::sortByCreation(std::vector<NodePtr>& nodes) {
  std::sort(nodes.begin(), nodes.end(),
            [](const NodePtr& a, const NodePtr& b) { return a->sequence < b->sequence; });
  for (size_t i = 0; i < nodes.size(); ++i) nodes[i]->position = static_cast<int>(i);
}

}  // namespace lz
