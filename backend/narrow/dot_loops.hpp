// Dot products of float32 rows with the rows of a narrow matrix, which are widened in registers.
#pragma once

#include "backend/narrow/widen.hpp"
#include "backend/team.hpp"

namespace lz {

/// `results` [rows, outputs] = `inputs` [rows, weight.columns] times the transpose of `weight`.
struct NarrowDots {
  NarrowMatrix weight;
  const float* inputs = nullptr;
  int64_t rows = 0;
  float* results = nullptr;
  int64_t outputs = 0;
};

/// What the size of the weight's groups must be a multiple of.
int64_t dotStep();

/// In elements.
inline int64_t dotWorkspace(const NarrowMatrix& weight, int64_t rows) {
  return weight.dtype == DType::UInt8 ? 2 * rows * weight.columns : 0;
}

/// Computes the results of these `outputs`.
void multiplyNarrowRows(const NarrowDots& dots, Range outputs, float* workspace);

}  // namespace lz
