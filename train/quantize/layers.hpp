// The convolutions and dense layers of a graph, and the tensors that are rounded for them.
#pragma once

#include <map>
#include <set>

#include "express/model.hpp"

namespace lz {

/// Of a model's slots.
using SlotNames = std::set<std::string>;

/// A graph, and the way from a value back to what defines it.
class GraphIndex {
 public:
  GraphIndex(const Model& model, const ModelGraph& graph);

  /// Null for an input or a constant.
  const Instruction* producer(ValueId id) const;
  /// Null unless its op is `op`.
  const Instruction* producer(ValueId id, Op op) const;
  /// Null unless the value is a parameter or a buffer.
  const ModelSlot* slot(ValueId id) const;
  int uses(ValueId id) const { return uses_[id]; }
  /// Null unless this is a float32 convolution or product with a slot, or with its transpose.
  const ModelSlot* weightOf(const Instruction& instruction) const;

  const Program& program;

 private:
  std::vector<int> producers_;
  std::vector<int> uses_;
  std::map<ValueId, const ModelSlot*> slots_;
};

/// Names a range in a way that holds in the graphs of both modes.
struct RangeKey {
  std::string weight;
  /// How often the graph has used that weight before.
  int turn = 0;
  bool ofResult = false;

  auto operator<=>(const RangeKey&) const = default;
};

struct RoundedTensor {
  RangeKey range;
  /// Whether all its readers get it rounded, so that it is kept as bytes alone, or only the chosen layers.
  bool forAll = false;
};

struct StaticRounding {
  /// The value that each range is measured on.
  std::map<RangeKey, ValueId> measured;
  std::map<ValueId, RoundedTensor> tensors;
};

/// The inputs of the layers with these weights, what a max pool takes them from, and the results of
/// convolutions that meet a shortcut.
StaticRounding staticRoundingOf(const Model& model, const ModelGraph& graph, const SlotNames& weights);

}  // namespace lz
