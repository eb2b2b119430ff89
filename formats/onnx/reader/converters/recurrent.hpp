// The LSTM, as its quantised form uses it too.
#pragma once

#include "formats/onnx/reader/node.hpp"

namespace lz::onnx_reader {

/// With these in place of the node's inputs W and R.
VARPS lstmWith(const Node& n, const VARP& inputWeights, const VARP& hiddenWeights);

}  // namespace lz::onnx_reader
