// Brings the operands of an op to one dtype.
#pragma once

#include "express/apply.hpp"
#include "lazulite/ops/elementwise.hpp"

namespace lz {

/// A number decides only if it is of a higher kind (bool, integer, floating) than the variable beside it.
DType commonDType(const Operand& a, const Operand& b);
VARP asVariable(const Operand& operand, DType dtype);
/// Integers and bools become float32.
VARP toFloating(const VARP& x);
/// At least float32: sums and statistics of 16-bit floats are taken in it.
VARP widened(const VARP& x);

}  // namespace lz
