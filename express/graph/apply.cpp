// Checks an op's operands and adds its node.
#include "express/apply.hpp"

#include <algorithm>
#include <array>

#include "core/message.hpp"
#include "core/supplied_attributes.hpp"
#include "express/function.hpp"
#include "express/graph/context.hpp"
#include "express/graph/formula.hpp"
#include "express/graph/slot.hpp"
#include "express/graph/values.hpp"
#include "express/op_rules.hpp"
#include "lazulite/random_state.hpp"

namespace lz {
namespace {

/// `conv2d "layer1.conv.weight": `
std::string errorPrefix(Op op, std::span<const VARP> operands) {
  std::string name;
  for (const VARP& operand : operands) {
    const NodePtr* slot = slotUnder(*operand.node());
    const VARP named = slot != nullptr ? VARP(*slot, 0) : operand;
    if (name.empty() || named.kind() == Kind::Parameter) name = named.name();
    if (!name.empty() && named.kind() == Kind::Parameter) break;
  }
  return message(infoOf(op).name, name.empty() ? "" : " \"" + name + "\"", ": ");
}

bool makesFormula(Op op, const VARPS& operands) {
  bool symbolic = context().recording;
  for (const VARP& operand : operands) {
    if (!operand) fail(infoOf(op).name, ": an operand is empty: it was never given a value");
    symbolic |= isSymbolic(operand);
  }
  return symbolic;
}

NodePtr plainValue(Op op, const VARPS& operands, const Attributes& attributes, const VARP& key) {
  Types types = checkedTypes(op, operands, attributes);
  for (const Type& type : types) {
    if (!isFixed(type.shape))
      fail<ShapeError>(errorPrefix(op, operands), "a size is missing in ", type.shape);
  }
  return makeValue(op, operands, attributes, std::move(types),
                   !isRandom(op, attributes) ? VARP()
                   : key                     ? key
                                             : drawKeys(1));
}

bool isPlain(Op op, const Attributes& attributes) {
  return attributes.operandCount() == 0 && infoOf(op).opClass != OpClass::Staged;
}

}  // namespace

bool isSymbolic(const VARP& variable) {
  const Node& node = nodeOf(variable);
  return node.role == Role::Formula || (node.role == Role::Slot && node.slot->kind == Kind::Input);
}

const Type& declaredType(const VARP& x) { return outputOf(x).type; }

VARP literal(Tensor contents) {
  auto node = std::make_shared<Node>(Op::Literal, Role::Value, contents.type());
  if (contents.count() == 1) node->weightDepth = 0;
  node->output().value = std::move(contents);
  return {std::move(node), 0};
}

VARP drawKeys(int count) {
  return literal(Tensor::scalar(static_cast<int64_t>(drawRandomKeys(count)), DType::Int64));
}

Types checkedTypes(Op op, std::span<const VARP> operands, const Attributes& attributes) {
  std::array<const Type*, 8> few{};
  std::vector<const Type*> many(operands.size() > few.size() ? operands.size() : 0);
  const std::span<const Type*> types(many.empty() ? few.data() : many.data(), operands.size());
  for (size_t i = 0; i < operands.size(); ++i) types[i] = &declaredType(operands[i]);
  try {
    return inferTypes(op, attributes, types);
  } catch (const Error&) {
    rethrowWithContext(errorPrefix(op, operands));
  }
}

Attributes suppliedAttributes(Op op, const VARPS& operands, const Attributes& attributes) {
  if (attributes.operandCount() == 0) return attributes;
  std::vector<const Type*> types;
  for (const VARP& operand : operands) types.push_back(&declaredType(operand));
  try {
    return supplyAttributes(attributes, types, [&](int index) {
      return isSymbolic(operands[index]) ? Tensor() : operands[index].read();
    });
  } catch (const Error&) {
    rethrowWithContext(errorPrefix(op, operands));
  }
}

NodePtr makeValue(Op op, const VARPS& operands, const Attributes& attributes, Types types, const VARP& key) {
  const std::vector<Effect> effects = effectsOf(op, attributes);
  const auto isSlot = [](const VARP& operand) { return operand.node()->role == Role::Slot; };
  if (!key && effects.empty() && std::none_of(operands.begin(), operands.end(), isSlot)) {
    return makeNode(op, Role::Value, operands, attributes, std::move(types));
  }
  VARPS versions(operands.size());
  try {
    for (const Effect& effect : effects) {
      if (isSlot(operands[effect.input]))
        versions[effect.input] = versionToChange(operands[effect.input].node());
    }
  } catch (const Error&) {
    rethrowWithContext(errorPrefix(op, operands));
  }
  for (size_t i = 0; i < operands.size(); ++i) {
    if (!versions[i]) versions[i] = isSlot(operands[i]) ? versionOf(operands[i].node()) : operands[i];
  }
  if (key) versions.push_back(key);
  NodePtr node = makeNode(op, Role::Value, versions, attributes, std::move(types));
  leaveEffectsPending(node, operands, effects);
  return node;
}

// NOLINTNEXTLINE(misc-no-recursion): once, with the attributes supplied
VARPS applyToValues(Op op, const VARPS& operands, const Attributes& attributes, const VARP& key) {
  if (isPlain(op, attributes)) return outputsOf(plainValue(op, operands, attributes, key));
  if (attributes.operandCount() > 0) {
    const Attributes supplied = suppliedAttributes(op, operands, attributes);
    return applyToValues(op, {operands.begin(), operands.end() - attributes.operandCount()}, supplied, key);
  }
  checkedTypes(op, operands, attributes);
  if (!isRandom(op, attributes)) return rulesOf(op).decompose(operands, attributes);
  VARPS keyed = operands;
  keyed.push_back(key ? key : drawKeys(1));
  return rulesOf(op).decompose(keyed, attributes);
}

VARPS applyWithKey(Op op, const VARPS& operands, const Attributes& attributes, const VARP& key) {
  return applyToValues(op, operands, attributes, key);
}

VARPS applyAll(Op op, const VARPS& operands, const Attributes& attributes) {
  return makesFormula(op, operands) ? applyToFormulas(op, operands, attributes)
                                    : applyToValues(op, operands, attributes);
}

VARP apply(Op op, const VARPS& operands, const Attributes& attributes) {
  if (isPlain(op, attributes) && !makesFormula(op, operands))
    return {plainValue(op, operands, attributes, {}), 0};
  return applyAll(op, operands, attributes)[0];
}

size_t operandCountOf(const Node& node) {
  if (node.op == Op::Call) return functionOf(node.attributes).program().inputs.size();
  return node.inputs.size() - (node.role == Role::Value && isRandom(node.op, node.attributes) ? 1 : 0);
}

VARPS applyAgain(const Node& node, const VARPS& operands) {
  const PrecisionScope precision(node.precision);
  const ExecutorScope executor(node.executor);
  if (node.op == Op::Call) return functionOf(node.attributes).call(operands);
  return applyAll(node.op, operands, node.attributes);
}

}  // namespace lz
