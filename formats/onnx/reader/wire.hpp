// Protobuf's encoding, read in place: for what must be known before, or without, parsing a message.
#pragma once

#include <cstddef>
#include <functional>
#include <span>

namespace lz::onnx_reader {

using Bytes = std::span<const std::byte>;

/// A field of a message that holds a string or another message.
struct WireField {
  int number;
  Bytes contents;
  /// With its tag and length.
  Bytes whole;
};

[[noreturn]] void failAsDamaged();

/// Visits those fields of a message of at most 2 GB, in order.
void forEachField(Bytes encoded, const std::function<void(const WireField&)>& visit);

/// Throws for a model with too many nodes, or subgraphs nested too deeply. Parsed, a node of two bytes takes
/// hundreds.
void requireWithinLimits(Bytes model);

}  // namespace lz::onnx_reader
