#include "express/ops/operands.hpp"

namespace lz {

DType commonDType(const Operand& a, const Operand& b) {
  const auto dtypeOf = [](const Operand& x) {
    return x.variable() ? x.variable()->dtype() : x.number().dtype();
  };
  if ((a.variable() == nullptr) == (b.variable() == nullptr)) return promote(dtypeOf(a), dtypeOf(b));
  const auto level = [](DType dtype) { return isFloating(dtype) ? 2 : isInteger(dtype) ? 1 : 0; };
  const DType variable = dtypeOf(a.variable() ? a : b);
  const DType number = dtypeOf(a.variable() ? b : a);
  return level(number) > level(variable) ? number : variable;
}

VARP asVariable(const Operand& operand, DType dtype) {
  return operand.variable() ? cast(*operand.variable(), dtype)
                            : literal(Tensor::scalar(operand.number(), dtype));
}

VARP toFloating(const VARP& x) { return isFloating(x.dtype()) ? x : cast(x, DType::Float32); }

VARP widened(const VARP& x) { return x.dtype() == DType::Float64 ? x : cast(x, DType::Float32); }

}  // namespace lz
