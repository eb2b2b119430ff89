// Leaves out of a matrix product the stretches of its left operand that are zero in memory.
#pragma once

#include "backend/gemm/gemm.hpp"

namespace lz {

using Multiply = FunctionRef<void(const Gemm<float>&, GemmDone)>;

/// Calls `multiply` for what lies between long runs of zero rows of `a`, or of zero columns if it is
/// transposed. `product` does not accumulate and has no `packedB`. An infinity in `b` gives no NaN against
/// those zeros.
void multiplyAroundZeros(const Gemm<float>& product, GemmDone done, Multiply multiply);

}  // namespace lz
