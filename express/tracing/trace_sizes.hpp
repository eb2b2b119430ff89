// Chooses the sizes at which a module is traced, by finding out which ones it accepts.
#pragma once

#include <string>
#include <vector>

#include "backend/function_ref.hpp"
#include "lazulite/shape.hpp"

namespace lz {

struct FreeDimension {
  size_t input = 0;
  int axis = 0;
  /// A size that is known to work, or `kFree`.
  int64_t example = kFree;
  /// Such as `axis 0 of the input "x"`.
  std::string description;
};

/// Calls `traceAt` with one size for each dimension, until each has been seen at several sizes both alone
/// and together with the others. `traceAt` throws an `Error` for sizes that the module refuses.
/// Dimensions that the module needs to be equal vary as one. Throws if one cannot vary.
void exploreSizes(const std::vector<FreeDimension>& dimensions, FunctionRef<void(const Ints&)> traceAt);

}  // namespace lz
