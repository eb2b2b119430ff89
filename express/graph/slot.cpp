#include "express/graph/slot.hpp"

#include <algorithm>

#include "core/fork_safe_mutex.hpp"
#include "core/message.hpp"

namespace lz {
namespace {

// Each pending change keeps its forward call's graph and data alive.
constexpr int kMostPendingChanges = 4;

void adoptIfComputed(Node& slot) {
  SlotState& state = *slot.slot;
  if (!state.pending || !outputOf(state.pending).value) return;
  slot.output().value = outputOf(state.pending).value;
  state.pending = {};
  state.pendingDepth = 0;
  forgetVersion(slot);
}

}  // namespace

WriteClock& writeClock() {
  static WriteClock clock;
  return clock;
}

void becomeSlot(Node& node, Kind kind, Tensor contents) {
  auto state = std::make_unique<SlotState>();
  Output& output = node.output();
  if (contents && kind != Kind::Input) output.type = contents.type();
  output.value = std::move(contents);
  output.tracked = (kind == Kind::Parameter || kind == Kind::Input) && isFloating(output.type.dtype);
  output.dropsWhenUnheld = false;
  node.op = Op::Slot;
  node.role = Role::Slot;
  node.attributes = {};
  node.formula.reset();
  node.inputs.clear();
  node.slot = std::move(state);
  node.slot->kind = kind;
}

void forgetVersion(Node& slot) {
  slot.slot->version.reset();
  slot.slot->keptVersion.reset();
}

void noteWrite(Node& slot) {
  forgetVersion(slot);
  slot.slot->writtenAt = ++writeClock().now;
}

void writeSlot(Node& slot, Tensor contents) {
  const Lock lock(LockRank::Graph);
  const bool hadContents = static_cast<bool>(std::exchange(contentsOf(slot), std::move(contents)));
  slot.slot->pending = {};
  slot.slot->pendingDepth = 0;
  noteWrite(slot);
  if (hadContents && slot.slot->kind == Kind::Input) writeClock().lastInputWrite = slot.slot->writtenAt;
}

void settle(Node& slot) {
  Lock lock(LockRank::Graph);
  while (adoptIfComputed(slot), slot.slot->pending) {
    const VARP pending = slot.slot->pending;
    lock.unlock();
    try {
      pending.read();
    } catch (const IndexError&) {
      cancelEffects(pending.node());  // that forward call can never succeed, and must not block the buffer
    }
    lock.lock();
  }
}

Tensor& contentsOf(Node& slot) {
  if (slot.slot->busy) slot.slot->busy.wait(true);
  return slot.output().value;
}

VARP versionOf(const NodePtr& slot) {
  if (slot->slot->kind == Kind::Buffer) settle(*slot);
  const Lock lock(LockRank::Graph);
  const Tensor& contents = contentsOf(*slot);
  if (NodePtr known = slot->slot->version.lock()) return {std::move(known), 0};
  if (!contents)
    fail("the input \"", slot->output().name, "\" (", slot->output().type, ") has not been written");
  auto version = std::make_shared<Node>(Op::Version, Role::Value, contents.type());
  version->output().value = contents;
  version->output().tracked = slot->output().tracked;
  version->inputs.emplace_back(VARP(slot, 0), false);
  version->overSlots = true;
  if (slot->slot->kind == Kind::Parameter || slot->slot->kind == Kind::Buffer) version->weightDepth = 0;
  slot->slot->version = version;
  if (slot->output().holds > 0) {
    slot->slot->keptVersion = version;
    slot->output().dropsWhenUnheld = true;
  }
  return {std::move(version), 0};
}

const NodePtr* slotUnder(const Node& node) { return node.op == Op::Version ? &node.inputs[0].node : nullptr; }

VARP versionToChange(const NodePtr& buffer) {
  if (buffer->slot->kind != Kind::Buffer) {
    fail("it updates \"", buffer->output().name, "\", which must be a buffer; make it with lz::buffer");
  }
  {
    const Lock lock(LockRank::Graph);
    adoptIfComputed(*buffer);
    if (buffer->slot->pending && buffer->slot->pendingDepth < kMostPendingChanges)
      return buffer->slot->pending;
  }
  return versionOf(buffer);
}

void leaveEffectsPending(const NodePtr& node, const VARPS& operands, const std::vector<Effect>& effects) {
  for (const Effect& effect : effects) {
    node->output(effect.output).tracked = false;
    Node& operand = *operands[effect.input].node();
    if (operand.role != Role::Slot) continue;
    const Lock lock(LockRank::Graph);
    operand.slot->pending = VARP(node, effect.output);
    ++operand.slot->pendingDepth;
    operand.output().dropsWhenUnheld = true;
  }
}

const NodePtr* slotBehind(const Edge& edge) {
  for (const Edge* at = &edge; !at->node->inputs.empty();) {
    if (const NodePtr* slot = slotUnder(*at->node)) return slot;
    const std::vector<Effect> effects = effectsOf(at->node->op, at->node->attributes);
    const auto effect = std::find_if(effects.begin(), effects.end(),
                                     [&](const Effect& candidate) { return candidate.output == at->index; });
    if (effect == effects.end()) break;
    at = &at->node->inputs[effect->input];
  }
  return nullptr;
}

void cancelEffects(const NodePtr& node) {
  const Lock lock(LockRank::Graph);
  if (node->inputs.empty()) return;
  for (const Effect& effect : effectsOf(node->op, node->attributes)) {
    const Edge& before = node->inputs[effect.input];
    const NodePtr* slot = slotBehind(before);
    if (slot == nullptr || (*slot)->slot->pending.node() != node) continue;
    SlotState& state = *(*slot)->slot;
    state.pending = before.node->op == Op::Version ? VARP() : before.variable();
    --state.pendingDepth;
  }
}

}  // namespace lz
