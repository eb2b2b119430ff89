// A matrix as codes and scales (see core/ops/narrow.hpp), and the way there and back.
#pragma once

#include "express/op_rules.hpp"
#include "lazulite/narrow.hpp"

namespace lz {

struct NarrowWeight {
  VARP codes;
  /// Empty for floating-point codes.
  VARP scales;
};

/// Two new buffers for a matrix, or with `transposed` for its transpose, whose groups lie along its rows.
NarrowWeight packWeight(const Tensor& matrix, bool transposed, WeightFormat format,
                        std::optional<int64_t> groupSize);

/// The float32 weights. They get no gradient. A plan does not compute them for a product or a lookup.
VARP unpackWeight(const NarrowWeight& weight, bool transposed = false);

RuleRows narrowRules();

}  // namespace lz
