// The node behind every VARP and Expr.
//
// Values form an immutable graph whose leaves are versions of slots. Formulas form a second graph, of recipes
// that refer to the slots themselves; evaluating one builds values. Only values are planned and run.
// The graph lock guards slots, cached results and the marks of a walk. It is never held while a plan runs.
#pragma once

#include <atomic>
#include <memory>
#include <utility>
#include <vector>

#include "core/op_table.hpp"
#include "lazulite/executor.hpp"
#include "lazulite/varp.hpp"

namespace lz {

using NodePtr = std::shared_ptr<Node>;
struct EarlierRead;

enum class Role : uint8_t { Slot, Value, Formula };

struct Output {
  Type type;
  /// A slot's contents, or a value's result once it is computed.
  Tensor value;
  /// The handles, and the edges from values not yet computed, that may still ask for the result.
  std::atomic<int> holds = 0;
  /// Whether there is something to drop when the last of them goes.
  std::atomic<bool> dropsWhenUnheld = false;
  /// Whether a gradient can flow from here to a trainable parameter or an input.
  bool tracked = false;
  /// Scratch for the current walk.
  int position = 0;
  std::string name;
};

/// A node's reference to an operand.
class Edge {
 public:
  Edge(const VARP& operand, bool holds);
  Edge(Edge&& other) noexcept;
  Edge& operator=(Edge&&) = delete;
  ~Edge() { letGo(); }

  Output& output() const;
  VARP variable() const { return {node, index}; }
  bool holds() const { return holds_; }
  /// Keeps the operand's place in the graph, but no longer its result.
  void letGo();

  NodePtr node;
  int index;

 private:
  bool holds_;
};

struct SlotState {
  Kind kind = Kind::Constant;
  uint64_t writtenAt = 0;
  uint64_t changedKindAt = 0;
  /// The leaf that values see, while any refers to it.
  std::weak_ptr<Node> version;
  /// The same, kept for the next op while the user holds the slot.
  NodePtr keptVersion;
  /// The next contents, which a forward call has asked for and nothing has needed yet.
  VARP pending;
  int pendingDepth = 0;
  /// Set while a step overwrites the contents.
  std::atomic<bool> busy = false;
};

/// The value that an output of a formula stands for at present.
struct Instance {
  std::weak_ptr<Node> node;
  int index = 0;
  /// Set while the user holds the formula's output.
  VARP kept;
};

struct FormulaState {
  std::vector<Instance> instances;
  /// The instances saw every write up to this time.
  uint64_t builtAt = 0;
  /// They saw every write to an input up to this time.
  uint64_t checkedAt = 0;
};

struct Node {
  Node(Op operation, Role nodeRole, Type type);
  Node(Op operation, Role nodeRole, Types types);
  ~Node();
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;

  Output& output(int index = 0) { return index == 0 ? first_ : others_[index - 1]; }
  bool isTracked();

  Op op;
  Role role;
  Precision precision = Precision::Float32;
  /// For a value: whether a slot lies under it.
  bool overSlots = false;
  /// For a value over weights and scalars alone, how many ops lie between it and them.
  uint8_t weightDepth = kNotOverWeights;
  /// A step has gone through it and cut it from its graph.
  bool spent = false;
  int outputCount = 1;
  /// The order of creation, which is also the order in which ops run.
  uint64_t sequence;
  /// Scratch for the current walk.
  uint64_t mark = 0;
  int position = 0;

  Attributes attributes;
  std::vector<Edge> inputs;
  /// Null for the global one.
  std::shared_ptr<Executor> executor;
  std::unique_ptr<SlotState> slot;
  std::unique_ptr<FormulaState> formula;
  /// For a value under a formula, its recipe.
  std::weak_ptr<Node> recipe;
  std::shared_ptr<EarlierRead> earlierRead;

  static constexpr uint8_t kNotOverWeights = 16;

 private:
  /// While it waits for its destructor, the node that waits behind it.
  NodePtr nextWaiting_;
  Output first_;
  std::unique_ptr<Output[]> others_;  // NOLINT(*-avoid-c-arrays): outputs cannot move
};

inline Output& Edge::output() const { return node->output(index); }
/// Throws for an empty VARP.
Node& nodeOf(const VARP& variable);
inline Output& outputOf(const VARP& variable) { return nodeOf(variable).output(variable.outputIndex()); }
VARPS outputsOf(const NodePtr& node);
/// Called when an output's `holds` has reached 0.
void dropUnheld(Node& node, int index);

/// A node that takes the executor and precision in force. Nothing is checked, and operands are used as given.
NodePtr makeNode(Op op, Role role, const VARPS& operands, Attributes attributes, Types types);
/// A value with no contents, which stands for an input of a Program.
VARP placeholder(Type type, bool tracked);

/// Marks the nodes under some roots without recursion. The caller holds the graph lock.
class Walk {
 public:
  Walk();
  bool has(const Node& node) const { return node.mark == mark_; }
  /// Returns whether the node is new.
  bool mark(Node& node) const { return std::exchange(node.mark, mark_) != mark_; }

  /// The nodes reached through outputs that `enters(node, index)`, in order of creation. Each one's
  /// `position` is its place in the result.
  template <typename Predicate>
  std::vector<NodePtr> collect(const VARPS& roots, Predicate enters) const {
    std::vector<NodePtr> nodes;
    nodes.reserve(8);
    const auto visit = [&](const NodePtr& node, int index) {
      if (!has(*node) && enters(*node, index) && mark(*node)) nodes.push_back(node);
    };
    for (const VARP& root : roots) visit(root.node(), root.outputIndex());
    for (size_t next = 0; next < nodes.size(); ++next) {  // NOLINT(modernize-loop-convert): it grows
      for (const Edge& edge : nodes[next]->inputs) visit(edge.node, edge.index);
    }
    sortByCreation(nodes);
    return nodes;
  }

 private:
  static void sortByCreation(std::vector<NodePtr>& nodes);
  uint64_t mark_;
};

}  // namespace lz
