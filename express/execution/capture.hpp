// What has to be computed for some values: the ops under them, their data, and a key for their structure.
#pragma once

#include "core/hash.hpp"
#include "core/program.hpp"
#include "core/storage.hpp"
#include "express/graph/node.hpp"

namespace lz {

class Capture {
 public:
  enum class Purpose : uint8_t {
    /// Stops at every result that is known. What others hold on the way is kept too, unless it is cheap.
    Read,
    /// The same, but goes on through known results that a gradient passes.
    Step,
    /// For a graph over placeholders: only the roots are computed.
    Lowering,
  };

  struct Leaf {
    NodePtr node;
    int index = 0;
    StoragePtr storage;
  };

  Capture(const VARPS& roots, Purpose purpose);

  /// The same for graphs that differ only in their data.
  const Digest& key() const { return key_; }
  const std::vector<NodePtr>& nodes() const { return nodes_; }
  const std::vector<Leaf>& leaves() const { return leaves_; }
  /// Whether a step on the only root would capture the same.
  bool mayBeALoss() const { return mayBeALoss_ && !nodes_.empty(); }
  /// The leaves are its inputs. Its outputs are the roots, then the other results that someone holds.
  Program toProgram() const;

  /// The first root's result, once it is committed.
  Tensor firstResult() const { return results_[0].node->output(results_[0].index).value; }
  /// Stores the results of that program in the graph, which lets go of what it no longer needs.
  void commit(const std::vector<Tensor>& results) const;
  /// After `commit`: cuts from the graph each result through which a gradient went to one of `trained`
  /// leaves.
  void spend(const std::vector<bool>& trained) const;
  /// Takes back the changes to buffers that its nodes left pending. Those of a forward pass that cannot run
  /// would make every later use of the buffers fail too.
  void cancelEffects() const;

  /// Stops keeping the last node alive, so that it can own this capture. `restore` takes it again.
  void disownRoot() { nodes_.back().reset(); }
  void restoreRoot(NodePtr root) { nodes_.back() = std::move(root); }

 private:
  struct Result {
    Node* node;
    int index;
    ValueId id;
  };

  void addHeldResults(std::vector<int>& holdsInside, Hasher& hasher);
  ValueId idOf(const Walk& walk, const NodePtr& owner, int index, Hasher& hasher);

  std::vector<NodePtr> nodes_;
  std::vector<Leaf> leaves_;
  /// The nodes' outputs are numbered in order, and the leaves after them.
  ValueId firstLeafId_ = 0;
  /// For each node, the number of its operands and then their ids.
  ValueIds operands_;
  std::vector<Result> results_;
  Digest key_;
  Purpose purpose_;
  bool mayBeALoss_ = false;
};

}  // namespace lz
