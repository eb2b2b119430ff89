// Finds how an integer that differs between traces follows from the dimensions in those traces.
#pragma once

#include <optional>
#include <vector>

#include "core/program.hpp"

namespace lz {

struct Dimension {
  ValueId value = kNoValue;
  int axis = 0;
  /// Its size in each trace.
  Ints sizes;
};

/// floor((scale * (product of factors + sign * addend) + offset) / divisor)
struct SizeFormula {
  std::vector<const Dimension*> factors;
  const Dimension* addend = nullptr;
  int64_t sign = 1;
  int64_t scale = 1;
  int64_t offset = 0;
  int64_t divisor = 1;
};

/// The simplest formula that gives `wanted` in every trace; earlier `dimensions` are preferred.
/// Two traces fix its numbers and the others verify it.
std::optional<SizeFormula> solveSize(const Ints& wanted, const std::vector<Dimension>& dimensions);

}  // namespace lz
