// Rounding to evenly spaced codes, and the way back: see core/ops/quantized.hpp.
#pragma once

#include "express/op_rules.hpp"
#include "lazulite/ops/elementwise.hpp"

namespace lz {

/// The codes as floats of the dtype of `x`. Within the bounds, gradients pass as if nothing were rounded.
VARP quantizeToCodes(const VARP& x, const Operand& scale, const Operand& zero, int64_t low, int64_t high);

/// `codes` are floats.
VARP dequantizeCodes(const VARP& codes, const Operand& scale, const Operand& zero);

RuleRows quantizedRules();

}  // namespace lz
