// The families of rules that make up `networkRules`, and what their op functions share.
#pragma once

#include "core/ops/array_rows.hpp"
#include "express/apply.hpp"
#include "express/op_rules.hpp"

namespace lz {

RuleRows linalgRules();
RuleRows convRules();
RuleRows poolRules();
RuleRows einsumRules();
RuleRows resizeRules();
RuleRows gridSampleRules();
RuleRows attentionRules();
RuleRows rotaryRules();
RuleRows recurrentRules();

/// The gradients of `function` by each of its `operands`, given those of its results. They are partial even
/// where the operands depend on each other.
VARPS pullBack(const std::function<VARPS(const VARPS&)>& function, VARPS operands, const VARPS& dys);

/// As `widened`, but integers of up to 32 bits become a float that holds them exactly.
inline DType exactFloat(DType dtype) {
  if (isFloating(dtype) || byteSize(dtype) > 4) return widened(dtype);
  return byteSize(dtype) < 4 ? DType::Float32 : DType::Float64;
}

}  // namespace lz
