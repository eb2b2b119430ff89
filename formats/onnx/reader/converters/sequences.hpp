// Sequences of tensors, which the graph itself has no type for.
#pragma once

#include "formats/onnx/reader/node.hpp"

namespace lz::onnx_reader {

/// A list of variables while its length is known. Otherwise it is packed into two tensors.
struct Sequence {
  DType dtype = DType::Float32;
  VARPS items = {};

  /// The elements of all items, in a row.
  VARP elements = {};
  /// [items, kMaxRank]: each item's shape, followed by ones.
  VARP shapes = {};
  /// The rank that packed items share. Unknown while there has been none.
  std::optional<int> rank = {};

  bool isPacked() const { return static_cast<bool>(elements); }
  Sequence packed() const;
};

Value valueOf(Sequence sequence);

}  // namespace lz::onnx_reader
