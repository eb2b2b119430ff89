#include "express/graph/formula.hpp"

#include <algorithm>
#include <unordered_map>

#include "core/fork_safe_mutex.hpp"
#include "core/message.hpp"
#include "express/apply.hpp"
#include "express/graph/context.hpp"
#include "express/graph/interruption.hpp"
#include "express/graph/slot.hpp"
#include "express/graph/values.hpp"

namespace lz {
namespace {

VARP instanceOf(const Node& formula, int index) {
  const Instance& instance = formula.formula->instances[index];
  NodePtr node = instance.node.lock();
  // A step keeps only the outputs that were held.
  if (!node || (node->spent && !node->output(instance.index).value)) return {};
  return {std::move(node), instance.index};
}

/// Empty if one of them is gone.
VARPS instancesOf(const Node& formula) {
  VARPS instances;
  for (int i = 0; i < formula.outputCount; ++i) {
    instances.push_back(instanceOf(formula, i));
    if (!instances.back()) return {};
  }
  return instances;
}

void keepIfHeld(Node& formula, int index, const VARP& value) {
  const Lock lock(LockRank::Graph);
  const bool held = formula.output(index).holds > 0;
  formula.formula->instances[index] = {value.node(), value.outputIndex(), held ? value : VARP()};
  formula.output(index).dropsWhenUnheld = held;
}

void setInstances(Node& formula, const VARPS& values, uint64_t builtAt) {
  for (int i = 0; i < formula.outputCount; ++i) keepIfHeld(formula, i, values[i]);
  formula.formula->builtAt = builtAt;
  formula.formula->checkedAt = writeClock().now;
}

/// `valueOf` gives the value of an operand that is a formula.
template <typename Lookup>
VARPS evaluate(const Node& formula, Lookup valueOf) {
  VARPS operands;
  operands.reserve(formula.inputs.size());
  for (const Edge& edge : formula.inputs) {
    const VARP operand = edge.variable();
    // Other slots stay as they are, so that an op can change a buffer.
    operands.push_back(edge.node->role == Role::Formula ? valueOf(edge)
                       : isSymbolic(operand)            ? versionOf(edge.node)
                                                        : operand);
  }
  const BuildAs scope(formula.precision, formula.executor);
  VARPS values = applyToValues(formula.op, operands, formula.attributes);
  if (std::ssize(values) != formula.outputCount)
    fail(infoOf(formula.op).name, ": it gives ", values.size(), " results, not ", formula.outputCount);
  return values;
}

/// The formulas under one, with the times of the latest writes under each.
class Recipe {
 public:
  explicit Recipe(const VARP& root) {
    const Lock lock(LockRank::Graph);
    for (NodePtr& node :
         Walk().collect({root}, [](const Node& at, int) { return at.role == Role::Formula; })) {
      Entry entry;
      for (const Edge& edge : node->inputs) include(entry, *edge.node);
      entry.node = std::move(node);
      entries_.push_back(std::move(entry));
    }
  }

  bool isComplete() const { return entries_.back().complete; }

  /// Notes which instances have seen every input's present contents.
  void check() const {
    for (const Entry& entry : entries_) {
      FormulaState& state = *entry.node->formula;
      if (entry.complete && state.checkedAt >= entry.inputWrite) state.checkedAt = writeClock().now;
    }
  }

  VARP current(int index, Freshness freshness) {
    Node& root = *entries_.back().node;
    if (VARP value = instanceOf(root, index); value && isFresh(entries_.back(), value, freshness)) {
      check();
      return value;
    }
    entries_.back().needed = true;
    for (auto entry = entries_.rbegin(); entry != entries_.rend(); ++entry) {
      if (entry->needed) reuseOrDescend(*entry);
    }
    for (Entry& entry : entries_) {
      if (entry.needed && entry.values.empty()) rebuild(entry, freshness);
    }
    return entries_.back().values[index];
  }

 private:
  struct Entry {
    NodePtr node;
    /// For each operand that is a formula, in order, its entry.
    std::vector<int> operands;
    uint64_t inputWrite = 0;
    uint64_t slotWrite = 0;
    bool complete = true;
    bool needed = false;
    VARPS values;
  };

  void include(Entry& entry, Node& operand) const {
    if (operand.role == Role::Formula) {
      const Entry& below = entries_[operand.position];
      entry.operands.push_back(operand.position);
      entry.inputWrite = std::max(entry.inputWrite, below.inputWrite);
      entry.slotWrite = std::max(entry.slotWrite, below.slotWrite);
      entry.complete &= below.complete;
    } else if (operand.role == Role::Slot) {
      const SlotState& slot = *operand.slot;
      entry.inputWrite =
          std::max(entry.inputWrite, slot.kind == Kind::Input ? slot.writtenAt : slot.changedKindAt);
      entry.slotWrite = std::max(entry.slotWrite, slot.writtenAt);
      entry.complete &= static_cast<bool>(operand.output().value);
    }
  }

  static bool isFresh(const Entry& entry, const VARP& value, Freshness freshness) {
    const FormulaState& state = *entry.node->formula;
    if (freshness == Freshness::Inputs) return state.checkedAt >= entry.inputWrite;
    return state.builtAt >= entry.slotWrite && !value.node()->spent;
  }

  void reuseOrDescend(Entry& entry) {
    entry.values = instancesOf(*entry.node);
    if (!entry.values.empty() && isFresh(entry, entry.values[0], Freshness::AllSlots)) return;
    entry.values.clear();
    for (const int operand : entry.operands) entries_[operand].needed = true;
  }

  void rebuild(Entry& entry, Freshness freshness) {
    size_t next = 0;
    entry.values = evaluate(
        *entry.node, [&](const Edge& edge) { return entries_[entry.operands[next++]].values[edge.index]; });
    // A formula whose own inputs are unchanged keeps its value, even if one above it needed a newer one.
    const VARP old = instanceOf(*entry.node, 0);
    if (!old || !isFresh(entry, old, freshness)) setInstances(*entry.node, entry.values, writeClock().now);
  }

  std::vector<Entry> entries_;
};

bool isChecked(const Node& formula) { return formula.formula->checkedAt >= writeClock().lastInputWrite; }

/// A forward call happens when it is made, if its operands have values then.
void evaluateIfReady(Node& formula) {
  uint64_t builtAt = writeClock().now;
  for (const Edge& edge : formula.inputs) {
    Node& operand = *edge.node;
    if (operand.role == Role::Slot && !operand.output().value) return;
    if (operand.role != Role::Formula) continue;
    if (!instanceOf(operand, edge.index)) return;
    if (!isChecked(operand)) Recipe(edge.variable()).check();
    if (!isChecked(operand)) return;
    builtAt = std::min(builtAt, operand.formula->builtAt);
  }
  const VARPS values = evaluate(formula, [](const Edge& edge) { return instanceOf(*edge.node, edge.index); });
  setInstances(formula, values, builtAt);
}

NodePtr makeFormula(Op op, const VARPS& operands, const Attributes& attributes, Types types) {
  NodePtr node = makeNode(op, Role::Formula, operands, attributes, std::move(types));
  node->formula = std::make_unique<FormulaState>();
  node->formula->instances.resize(node->outputCount);
  return node;
}

bool needsRecipe(const Node& node) {
  return node.role == Role::Value && node.overSlots && !node.inputs.empty() && node.op != Op::Version;
}

/// The recipe of one value, from the recipes of its operands.
VARPS lift(const NodePtr& value, const VARPS& operands) {
  const BuildAs scope(value->precision, value->executor);
  const RecordingScope recording;
  bool cutsGradient = false;
  for (const Edge& edge : value->inputs) cutsGradient |= edge.output().tracked && !value->isTracked();
  const GradMode mode(!cutsGradient);
  VARPS recipes = applyAgain(*value, operands);
  // Until an input is written, the recipe stands for the value that it was made from.
  for (size_t i = 0; i < recipes.size(); ++i) {
    Node& recipe = *recipes[i].node();
    if (!recipe.formula) continue;
    recipe.formula->instances[recipes[i].outputIndex()] = {value, static_cast<int>(i), {}};
    recipe.formula->checkedAt = writeClock().now;
    recipe.output(recipes[i].outputIndex()).name = value->output(static_cast<int>(i)).name;
  }
  const auto isOwnOutput = [&](const VARP& recipe) { return recipe.node() == recipes[0].node(); };
  if (value->op != Op::Call && std::all_of(recipes.begin(), recipes.end(), isOwnOutput)) {
    value->recipe = recipes[0].node();
  }
  return recipes;
}

}  // namespace

VARP recipeOf(const VARP& variable) {
  if (const NodePtr* slot = slotUnder(nodeOf(variable))) return {*slot, 0};
  if (NodePtr known = variable.node()->recipe.lock()) return {std::move(known), variable.outputIndex()};
  if (!needsRecipe(*variable.node())) return variable;

  Lock lock(LockRank::Graph);
  const std::vector<NodePtr> values = Walk().collect(
      {variable}, [](const Node& node, int) { return needsRecipe(node) && node.recipe.expired(); });
  lock.unlock();
  std::unordered_map<const Node*, VARPS> lifted;
  const auto operandFor = [&](const Edge& edge) -> VARP {
    if (const NodePtr* slot = slotBehind(edge)) return {*slot, 0};
    if (const auto found = lifted.find(edge.node.get()); found != lifted.end())
      return found->second[edge.index];
    const NodePtr known = edge.node->recipe.lock();
    return {known ? known : edge.node, edge.index};
  };
  for (const NodePtr& value : values) {
    VARPS operands;
    for (size_t i = 0; i < operandCountOf(*value); ++i) operands.push_back(operandFor(value->inputs[i]));
    lifted[value.get()] = lift(value, operands);
  }
  return lifted[variable.node().get()][variable.outputIndex()];
}

// NOLINTNEXTLINE(misc-no-recursion): once, for stopGradient
VARPS applyToFormulas(Op op, const VARPS& operands, const Attributes& attributes) {
  allowInterruption();
  VARPS recipes;
  recipes.reserve(operands.size());
  for (const VARP& operand : operands) recipes.push_back(context().nested ? operand : recipeOf(operand));
  const Attributes supplied = suppliedAttributes(op, recipes, attributes);
  Types types =
      checkedTypes(op, std::span(recipes).first(recipes.size() - attributes.operandCount()), supplied);

  const bool gradEnabled = isGradEnabled();
  const GradMode enabled(true);
  const NodePtr node = makeFormula(op, recipes, attributes, std::move(types));
  VARPS outputs = outputsOf(node);
  if (!context().recording) evaluateIfReady(*node);
  for (VARP& output : outputs) {
    // The mode goes into the recipe, so that it holds for every evaluation.
    if (!gradEnabled && outputOf(output).tracked) output = applyToFormulas(Op::StopGradient, {output}, {})[0];
  }
  return outputs;
}

VARP currentValue(const VARP& variable, Freshness freshness) {
  Node& node = nodeOf(variable);
  if (node.role == Role::Value) return variable;
  if (node.role == Role::Slot) return versionOf(variable.node());
  const int index = variable.outputIndex();
  VARP value = freshness == Freshness::Inputs && isChecked(node) ? instanceOf(node, index) : VARP();
  if (!value) value = Recipe(variable).current(index, freshness);
  keepIfHeld(node, index, value);
  return value;
}

bool canEvaluate(const VARP& variable) {
  Node& node = nodeOf(variable);
  if (node.role != Role::Formula) return node.role == Role::Value || node.output().value;
  return instanceOf(node, variable.outputIndex()) || Recipe(variable).isComplete();
}

}  // namespace lz
