// Matrix products and other contractions. Operands promote as in element-wise ops.
#pragma once

#include <string_view>

#include "lazulite/varp.hpp"

namespace lz {

/// NumPy's rules: leading axes broadcast, and a vector counts as a row on the left and a column on the right.
VARP matmul(const VARP& a, const VARP& b);
/// `x` [..., in] times the transpose of `weight` [out, in], plus `bias` [out] if there is one.
VARP linear(const VARP& x, const VARP& weight, const VARP& bias = {});
/// Einstein summation, such as "bij,bjk->bik". Axes of size 1 broadcast, "..." stands for any further axes,
/// and an index repeated in one operand takes its diagonal. Without "->", the result has the indices that
/// occur once, in alphabetical order.
VARP einsum(std::string_view equation, const VARPS& operands);

}  // namespace lz
