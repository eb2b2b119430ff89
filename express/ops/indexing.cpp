// Lookups of rows and of single elements along one axis, their updates, and the gradients of both.
#include "lazulite/ops/indexing.hpp"

#include <limits>

#include "core/message.hpp"
#include "express/ops/array_rules.hpp"
#include "lazulite/ops/creation.hpp"
#include "lazulite/ops/movement.hpp"
#include "lazulite/ops/reshape.hpp"

namespace lz {
namespace {

Gradients takeGradient(const Expr& node, const VARP& dy) {
  const int64_t size = node.input(0).size(node.attributes().integer("axis"));
  return {apply(Op::TakeGradient, {widen(dy), node.input(1)}, node.attributes().with({"size", size}))};
}

Gradients takeGradientGradient(const Expr& node, const VARP& dy) {
  const Attributes& attributes = node.attributes();
  const int axis = axisFor("takeGradient", dy, attributes.integer("axis"));
  const VARP indices = node.input(1);
  const VARP taken = take(dy, indices, axis);
  if (!attributes.has("frozen")) return {taken};
  Shape aligned = indices.shape();
  aligned.resize(taken.rank() - axis, 1);
  return {where(equal(reshape(indices, aligned), attributes.integer("frozen")), 0, taken)};
}

/// As in PyTorch, an update that a later one overwrites gets the gradient too.
Gradients putGradient(const Expr& node, const VARP& dy) {
  const Attributes& attributes = node.attributes();
  const VARP indices = node.input(1);
  return {attributes.flag("accumulate") ? dy
                                        : apply(Op::Put, {dy, indices, zerosLike(node.input(2))}, attributes),
          {},
          take(dy, indices, attributes.integer("axis"))};
}

Gradients gatherGradient(const Expr& node, const VARP& dy) {
  const VARP wide = widen(dy);
  return {scatter(zeros(node.input(0).shape(), wide.dtype()), node.attributes().integer("axis"),
                  node.input(1), wide, ScatterReduction::Sum)};
}

/// The gradients of one `Scatter`, with its updates cut or broadcast to the shape of the indices.
class ScatterGradient {
 public:
  ScatterGradient(const Expr& node, VARP dy)
      : axis_(node.attributes().integer("axis")),
        x_(node.input(0)),
        indices_(node.input(1)),
        dy_(std::move(dy)) {
    const Shape shape = indices_.shape();
    const VARP given = node.input(2);
    updates_ = given.rank() == 0 ? expand(given, shape) : sliceAxes(given, Ints(shape.size(), 0), shape);
  }

  Gradients ofReplace() const { return {scatter(dy_, axis_, indices_, 0), {}, atUpdates(dy_)}; }
  Gradients ofSum() const { return {dy_, {}, atUpdates(dy_)}; }

  /// Ties share the gradient equally.
  Gradients ofExtreme(const VARP& result) const {
    const VARP selfWins = cast(equal(x_, result), dy_.dtype());
    const VARP updateWins = cast(equal(updates_, atUpdates(result)), dy_.dtype());
    const VARP share = dy_ / reduced(selfWins, updateWins, ScatterReduction::Sum);
    return {selfWins * share, {}, updateWins * atUpdates(share)};
  }

  /// The product of the other factors, without dividing by a zero.
  Gradients ofProduct() const {
    const VARP isZero = equal(updates_, 0);
    const VARP zeroCount = cast(isZero, dy_.dtype());
    const VARP nonzero = where(isZero, 1, updates_);
    const VARP others = atUpdates(dy_ * reduced(x_, nonzero, ScatterReduction::Prod)) / nonzero;
    const VARP hasOtherZero = atUpdates(reduced(zerosLike(x_), zeroCount, ScatterReduction::Sum)) > zeroCount;
    return {reduced(dy_, updates_, ScatterReduction::Prod), {}, where(hasOtherZero, 0, others)};
  }

 private:
  VARP atUpdates(const VARP& table) const { return gather(table, axis_, indices_); }
  VARP reduced(const VARP& table, const VARP& values, ScatterReduction reduction) const {
    return scatter(table, axis_, indices_, values, reduction);
  }

  int64_t axis_;
  VARP x_;
  VARP indices_;
  VARP dy_;
  VARP updates_;
};

Gradients scatterGradient(const Expr& node, const VARP& dy) {
  const ScatterGradient rule(node, dy);
  const auto reduction = static_cast<ScatterReduction>(node.attributes().integer("reduction"));
  Gradients gradients = reduction == ScatterReduction::Replace ? rule.ofReplace()
                        : reduction == ScatterReduction::Sum   ? rule.ofSum()
                        : reduction == ScatterReduction::Prod  ? rule.ofProduct()
                                                               : rule.ofExtreme(node.output());
  Shape unread = node.input(2).shape();
  if (!unread.empty() && unread != gradients[2].shape()) {
    for (int axis = 0; axis < dy.rank(); ++axis) unread[axis] -= gradients[2].size(axis);
    gradients[2] = pad(gradients[2], Ints(unread.size(), 0), unread);
  }
  return gradients;
}

/// The value that leaves a reduction as it is. `dtype` is a widened one.
Scalar identityOf(ScatterReduction reduction, DType dtype) {
  if (reduction == ScatterReduction::Prod) return 1;
  if (reduction != ScatterReduction::Max && reduction != ScatterReduction::Min) return 0;
  const bool lowest = reduction == ScatterReduction::Max;
  if (isFloating(dtype)) return (lowest ? -1 : 1) * std::numeric_limits<double>::infinity();
  if (isUnsigned(dtype)) return lowest ? uint64_t{0} : std::numeric_limits<uint64_t>::max();
  return lowest ? std::numeric_limits<int64_t>::min() : std::numeric_limits<int64_t>::max();
}

}  // namespace

VARP take(const VARP& x, const VARP& indices, int64_t axis) {
  return apply(Op::Take, {x, asIndices(indices)}, {{"axis", axis}});
}

VARP embedding(const VARP& indices, const VARP& weight, std::optional<int64_t> paddingIndex) {
  static const Attributes kRows{{"axis", 0}, {"no_wrap", true}};
  const Shape& table = declaredType(weight).shape;
  if (table.size() != 2) fail<ShapeError>("embedding: the weight must be a matrix, not of shape ", table);
  if (!paddingIndex) return apply(Op::Take, {weight, asIndices(indices)}, kRows);
  const int64_t frozen = *paddingIndex < 0 && table[0] != kFree ? *paddingIndex + table[0] : *paddingIndex;
  if (frozen < 0 || (table[0] != kFree && frozen >= table[0])) {
    fail<IndexError>("embedding: the padding index ", *paddingIndex, " is no row of a weight of shape ",
                     table);
  }
  return apply(Op::Take, {weight, asIndices(indices)}, kRows.with({"frozen", frozen}));
}

VARP indexAdd(const VARP& x, int64_t axis, const VARP& indices, const VARP& updates) {
  const VARP wide = widen(x);
  return cast(apply(Op::Put, {wide, asIndices(indices), cast(updates, wide.dtype())},
                    {{"axis", axis}, {"accumulate", true}}),
              x.dtype());
}

VARP gather(const VARP& x, int64_t axis, const VARP& indices) {
  return apply(Op::Gather, {x, asIndices(indices)}, {{"axis", axis}});
}

VARP scatter(const VARP& x, int64_t axis, const VARP& indices, const Operand& updates,
             ScatterReduction reduction, bool includeSelf) {
  const VARP positions = asIndices(indices);
  const auto put = [&](const VARP& table, const Operand& values, ScatterReduction how) {
    return apply(Op::Scatter, {table, positions, variableOf(values, table.dtype())},
                 {{"axis", axis}, {"reduction", how}});
  };
  if (reduction == ScatterReduction::Replace) return put(x, updates, reduction);

  VARP start = widen(x);
  if (!includeSelf) start = put(start, identityOf(reduction, start.dtype()), ScatterReduction::Replace);
  if (reduction != ScatterReduction::Mean) return cast(put(start, updates, reduction), x.dtype());

  const VARP total = put(start, updates, ScatterReduction::Sum);
  const VARP count = maximum(put(fullLike(start, includeSelf ? 1 : 0), 1, ScatterReduction::Sum), 1);
  return cast(isFloating(x.dtype()) ? total / count : floorDivide(total, count), x.dtype());
}

VARP oneHot(const VARP& labels, int64_t classes, DType dtype) {
  const VARP checked = apply(Op::CheckIndex, {asIndices(labels)}, {{"size", classes}});
  return cast(equal(unsqueeze(checked, {-1}), arange(classes)), dtype);
}

VARP maskedFill(const VARP& x, const VARP& mask, const Operand& value) {
  if (mask.dtype() != DType::Bool)
    fail<TypeError>("maskedFill: the mask must be bool, not ", declaredType(mask));
  return where(mask, variableOf(value, x.dtype()), x);
}

RuleRows indexingRules() {
  return {{Op::Take, takeGradient},
          {Op::TakeGradient, takeGradientGradient},
          {Op::Put, putGradient},
          {Op::Gather, gatherGradient},
          {Op::Scatter, scatterGradient}};
}

}  // namespace lz
