#include "express/ops/quantized.hpp"

#include "express/ops/operands.hpp"

namespace lz {
namespace {

Gradients quantizeGradient(const Expr& node, const VARP& dy) {
  const VARP ratio = node.input(0) / node.input(1);
  // Whatever rounds to a bound is still inside.
  const Attributes bounds = {{"low", node.attributes().real("low") - 0.5},
                             {"high", node.attributes().real("high") + 0.5}};
  const VARP passed = apply(Op::Gate, {dy, ratio + node.input(2)}, bounds);
  const VARP dx = passed / node.input(1);
  return {dx, where(equal(dx, 0), 0, -dx * ratio), passed};
}

Gradients dequantizeGradient(const Expr& node, const VARP& dy) {
  const VARP dCodes = dy * node.input(1);
  return {dCodes, dy * (node.input(0) - node.input(2)), -dCodes};
}

/// These two are for formats that have no such op.
VARPS decomposeQuantize(const VARPS& in, const Attributes& attributes) {
  return {clip(round(in[0] / in[1]) + in[2], attributes.real("low"), attributes.real("high"))};
}

VARPS decomposeDequantize(const VARPS& in, const Attributes& /*attributes*/) {
  return {(in[0] - in[2]) * in[1]};
}

}  // namespace

VARP quantizeToCodes(const VARP& x, const Operand& scale, const Operand& zero, int64_t low, int64_t high) {
  return apply(Op::Quantize, {x, asVariable(scale, x.dtype()), asVariable(zero, x.dtype())},
               {{"low", static_cast<double>(low)}, {"high", static_cast<double>(high)}});
}

VARP dequantizeCodes(const VARP& codes, const Operand& scale, const Operand& zero) {
  return apply(Op::Dequantize, {codes, asVariable(scale, codes.dtype()), asVariable(zero, codes.dtype())});
}

RuleRows quantizedRules() {
  return {{Op::Quantize, quantizeGradient, decomposeQuantize},
          {Op::Dequantize, dequantizeGradient, decomposeDequantize}};
}

}  // namespace lz
