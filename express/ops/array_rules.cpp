// Gathers the gradients and decompositions of the array ops.
#include "express/ops/array_rules.hpp"

#include "core/message.hpp"
#include "core/ops/array_rows.hpp"
#include "lazulite/ops/creation.hpp"
#include "lazulite/ops/reshape.hpp"

namespace lz {

RuleRows arrayRules() {
  RuleRows rows;
  for (const RuleRows& part :
       {movementRules(), indexingRules(), numpyIndexRules(), dataDependentRules(), orderingRules(),
        randomRules(), activationRules(), crossEntropyRules(), lossRules()}) {
    rows.insert(rows.end(), part.begin(), part.end());
  }
  return rows;
}

int rankOf(const VARP& x) { return declaredType(x).rank(); }

int axisFor(std::string_view op, const VARP& x, int64_t axis) {
  const int rank = rankOf(x);
  if (axis < -rank || axis >= rank)
    fail<ShapeError>(op, ": shape ", declaredType(x).shape, " has no axis ", axis);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

VARP widen(const VARP& x) { return cast(x, widened(x.dtype())); }

VARP asIndices(const VARP& indices) {
  return isInteger(indices.dtype()) ? cast(indices, DType::Int64) : indices;
}

VARP variableOf(const Operand& operand, DType dtype) {
  return operand.variable() != nullptr ? cast(*operand.variable(), dtype) : scalar(operand.number(), dtype);
}

VARP reshapeLike(const VARP& x, const VARP& model) {
  const Shape& shape = declaredType(model).shape;
  return isFixed(shape) ? reshape(x, shape) : reshapeTo(x, shapeOf(model));
}

}  // namespace lz
