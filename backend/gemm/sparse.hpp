// The product of a matrix that is mostly zeros, as a gradient is behind a maximum pooling.
#pragma once

#include "backend/gemm/gemm.hpp"

namespace lz {

/// Whether a sample of `values` has so few that are not zero that `multiplySparse` wins, for a result of
/// `columns`.
bool isSparse(const float* values, int64_t count, int64_t columns);

/// In floats, and 0 if a result of `columns` is too narrow.
int64_t sparseWorkspace(int64_t columns);

/// Passes over the zeros of `a`. The rows of `b` are contiguous.
void multiplySparse(const Gemm<float>& product, float* workspace);

}  // namespace lz
