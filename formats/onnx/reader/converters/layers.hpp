// BERT's embedding layer, as its quantised form uses it too.
#pragma once

#include "formats/onnx/reader/node.hpp"

namespace lz::onnx_reader {

/// The node's inputs are the tokens, the segments, five weights and the mask. `weight(index)` stands for an
/// input among the weights: the tables of tokens, positions and segments, and the norm's scale and shift.
VARPS embeddedAndNormalized(const Node& n, const std::function<VARP(size_t)>& weight, const VARP& positions);

}  // namespace lz::onnx_reader
