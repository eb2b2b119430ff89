// The operands of the attention kernels, and the attributes that only passes give them.
#pragma once

#include <cstddef>

#include "core/op_table.hpp"

namespace lz {

/// `Op::FusedAttention` takes (query, key, value, [mask], [random key]). `Op::AttentionGradient` has the
/// result's gradient after the value, and gives the gradients of the first three.
struct FusedAttention {
  enum Input : uint8_t { kQuery, kKey, kValue, kGradient };

  /// A bit for each input that lies in memory as [..., positions, heads, size]. The result lies as the query
  /// does, and a gradient as its operand.
  static constexpr const char* kHeadsInside = "heads_inside";
  /// If the queries are a slice: where it starts, and how many there were. Causal and dropout masks need it.
  static constexpr const char* kFirstQuery = "first_query";
  static constexpr const char* kAllQueries = "all_queries";
  /// The places of further inputs, after all others: a bool for each position of each sequence, of which
  /// those after the last true one can be left out.
  static constexpr const char* kLiveQueries = "live_queries";
  static constexpr const char* kLiveKeys = "live_keys";

  FusedAttention(Op op, const Attributes& attributes, size_t inputs)
      : mask(op == Op::AttentionGradient ? 4 : 3),
        drops(isRandom(op, attributes)),
        hasMask(inputs > static_cast<size_t>(mask) + (drops ? 1 : 0) +
                             (attributes.has(kLiveQueries) ? 1 : 0) + (attributes.has(kLiveKeys) ? 1 : 0)) {}

  /// The mask's place, which is also the number of inputs before it.
  int mask;
  bool drops;
  bool hasMask;
};

}  // namespace lz
