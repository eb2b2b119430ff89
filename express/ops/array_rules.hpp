// The parts of `arrayRules()`, and what their op functions share.
#pragma once

#include "express/apply.hpp"
#include "express/op_rules.hpp"
#include "lazulite/ops/elementwise.hpp"

namespace lz {

RuleRows movementRules();
RuleRows indexingRules();
RuleRows numpyIndexRules();
RuleRows dataDependentRules();
RuleRows orderingRules();
RuleRows randomRules();
RuleRows activationRules();
RuleRows crossEntropyRules();
RuleRows lossRules();

int rankOf(const VARP& x);
/// `axis` of `x` counted from the front, for an op function that needs it before the shape rule has run.
int axisFor(std::string_view op, const VARP& x, int64_t axis);
/// `x` in the dtype that `widened` gives.
VARP widen(const VARP& x);
/// Integers as int64. Other dtypes are left for the shape rule to refuse.
VARP asIndices(const VARP& indices);
/// A variable or a number, in `dtype`.
VARP variableOf(const Operand& operand, DType dtype);
/// `x` in the shape of `model`, whose dimensions may be free.
VARP reshapeLike(const VARP& x, const VARP& model);

}  // namespace lz
