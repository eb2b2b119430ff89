// Reshaping, transposing and broadcasting, with their gradients.
#include "lazulite/ops/reshape.hpp"

#include "core/message.hpp"
#include "core/shape_math.hpp"
#include "express/apply.hpp"
#include "express/op_rules.hpp"

namespace lz {
namespace {

Gradients viewGradient(const Expr& node, const VARP& dy) { return {reshape(dy, node.input(0).shape())}; }

Gradients transposeGradient(const Expr& node, const VARP& dy) {
  return {permute(dy, inversePermutation(node.attributes().ints("order")))};
}

Gradients expandGradient(const Expr& /*node*/, const VARP& dy) { return {dy}; }

VARPS dimensionsOf(const VARPS& inputs, const Attributes& /*attributes*/) {
  return {literal(Tensor::from(inputs[0].shape(), {inputs[0].rank()}))};
}

VARPS unchanged(const VARPS& inputs, const Attributes& /*attributes*/) { return {inputs[0]}; }

/// Counts axes from the front, and names the op if one is out of range.
Ints axesFor(std::string_view op, const Ints& axes, int rank) {
  try {
    Ints normalized;
    for (const int64_t axis : axes) normalized.push_back(normalizeAxis(axis, rank));
    return normalized;
  } catch (const Error&) {
    rethrowWithContext(message(op, ": "));
  }
}

}  // namespace

VARP shapeOf(const VARP& x) { return apply(Op::ShapeOf, {x}); }

VARP reshape(const VARP& x, const Shape& shape) { return apply(Op::Reshape, {x}, {{"shape", shape}}); }

VARP reshapeTo(const VARP& x, const VARP& shape) {
  return apply(Op::Reshape, {x, shape}, {{"shape", FromOperand{1}}});
}

VARP flatten(const VARP& x, int64_t first, int64_t last) {
  return apply(Op::Flatten, {x}, {{"first", first}, {"last", last}});
}

VARP squeeze(const VARP& x, const Ints& axes) {
  Ints chosen = axes;
  const Shape& shape = declaredType(x).shape;
  if (axes.empty() && !isFixed(shape))
    fail<ShapeError>("squeeze: name the axes, as ", shape, " has a free size");
  for (int64_t axis = 0; axes.empty() && axis < std::ssize(shape); ++axis) {
    if (shape[axis] == 1) chosen.push_back(axis);
  }
  return apply(Op::Squeeze, {x}, {{"axes", chosen}});
}

VARP unsqueeze(const VARP& x, const Ints& axes) { return apply(Op::Unsqueeze, {x}, {{"axes", axes}}); }

VARP permute(const VARP& x, const Ints& order) {
  return apply(Op::Transpose, {x}, {{"order", axesFor("permute", order, x.rank())}});
}

VARP transpose(const VARP& x, int64_t first, int64_t second) {
  const Ints axes = axesFor("transpose", {first, second}, x.rank());
  Ints order = allAxes(x.rank());
  std::swap(order[axes[0]], order[axes[1]]);
  return permute(x, order);
}

VARP moveAxis(const VARP& x, int64_t from, int64_t to) {
  const Ints axes = axesFor("moveAxis", {from, to}, x.rank());
  Ints order = allAxes(x.rank());
  order.erase(order.begin() + axes[0]);
  order.insert(order.begin() + axes[1], axes[0]);
  return permute(x, order);
}

VARP expand(const VARP& x, const Shape& shape) { return apply(Op::Expand, {x}, {{"shape", shape}}); }

VARP expandTo(const VARP& x, const VARP& shape) {
  return apply(Op::Expand, {x, shape}, {{"shape", FromOperand{1}}});
}

RuleRows reshapeRules() {
  return {
      {Op::ShapeOf, nullptr, dimensionsOf}, {Op::Reshape, viewGradient},
      {Op::Flatten, viewGradient},          {Op::Squeeze, viewGradient},
      {Op::Unsqueeze, viewGradient},        {Op::Transpose, transposeGradient},
      {Op::Expand, expandGradient},         {Op::Require, nullptr, unchanged},
      {Op::BitCast, zeroGradient},
  };
}

}  // namespace lz
