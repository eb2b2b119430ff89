// Slots: their versions, and the changes to buffers that forward calls leave pending.
#pragma once

#include "express/graph/node.hpp"

namespace lz {

/// Counts writes. Formulas compare its times to see whether they are stale.
struct WriteClock {
  std::atomic<uint64_t> now = 0;
  /// When an input that may have an evaluated formula over it was last written.
  std::atomic<uint64_t> lastInputWrite = 0;
};
WriteClock& writeClock();

/// Turns a node into a slot. `contents` is empty for an input that has not been written.
void becomeSlot(Node& node, Kind kind, Tensor contents);
// For both, the caller holds the graph lock.
void forgetVersion(Node& slot);
void noteWrite(Node& slot);
void writeSlot(Node& slot, Tensor contents);
/// Computes the slot's pending change, if it has one. The caller must not hold the graph lock.
void settle(Node& slot);
/// The slot's contents, once no step is writing them. The caller holds the graph lock.
Tensor& contentsOf(Node& slot);
/// The value that stands for the slot's present contents.
VARP versionOf(const NodePtr& slot);
/// The slot that a version was taken from, or null for any other node.
const NodePtr* slotUnder(const Node& node);

/// The operand for an op that will change `buffer`. It may be a change that is still pending, so that a
/// layer used twice in one step runs in one plan.
VARP versionToChange(const NodePtr& buffer);
/// Leaves the node's effects pending in those of `operands` that are slots.
void leaveEffectsPending(const NodePtr& node, const VARPS& operands, const std::vector<Effect>& effects);
/// Takes back what the node left pending.
void cancelEffects(const NodePtr& node);
/// For a version or a pending change, the slot; otherwise null.
const NodePtr* slotBehind(const Edge& edge);

}  // namespace lz
