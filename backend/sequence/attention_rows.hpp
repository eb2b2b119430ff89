// The element-wise part of attention, on one query's row of scores. Rows are padded to whole vectors.
#pragma once

#include "backend/gemm/strided.hpp"

namespace lz {

struct ScoreRow {
  float* weights = nullptr;
  /// The keys that this query sees, and those that the products of its block run over.
  int64_t seen = 0;
  int64_t count = 0;
  /// Added to the scores, or null.
  const float* mask = nullptr;
  /// Which weights dropout keeps, or null.
  const bool* keeps = nullptr;
};

/// Turns scores into weights, and returns the factor that would make them sum to 1 before any dropout.
float exponentiate(const ScoreRow& row);

/// `gradients` holds those of the weights after dropout, times `factor`, and gets those of the scores.
/// The weights, which `exponentiate` left without dropout, get it now.
void differentiateScores(const ScoreRow& row, float factor, float* gradients);

/// Copies each row times `common`, and times its own factor if there are `factors`.
void scaleRows(const Strided<float>& matrix, float common, const float* factors = nullptr);

}  // namespace lz
