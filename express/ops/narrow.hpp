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

/// Two new buffers for a tensor, or with `transposed` for the transpose of a matrix. The groups lie within
/// each position of its first axis, or with `byRows` along its last.
NarrowWeight packWeight(const Tensor& tensor, bool transposed, WeightFormat format,
                        std::optional<int64_t> groupSize, bool byRows = false);

/// The float32 weights. They get no gradient. A plan does not compute them for a product or a lookup.
VARP unpackWeight(const NarrowWeight& weight, bool transposed = false);

RuleRows narrowRules();

}  // namespace lz
