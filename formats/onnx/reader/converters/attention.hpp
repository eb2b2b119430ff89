// ONNX Runtime's self-attention, as its quantised form uses it too.
#pragma once

#include "formats/onnx/reader/node.hpp"

namespace lz::onnx_reader {

/// `projected` is [batch, length, ...] with the queries, keys and values side by side. `past` is
/// [2, batch, heads, length, size]. All but `projected` may be empty. Gives the result and the next `past`.
VARPS selfAttention(const Node& n, const VARP& projected, const VARP& mask, const VARP& past,
                    const VARP& bias);

}  // namespace lz::onnx_reader
