// Convolution and pooling as the quantised and fused ops use them too.
#pragma once

#include "formats/import/image_ops.hpp"
#include "formats/onnx/reader/node.hpp"

namespace lz::onnx_reader {

/// With the window that the node's attributes describe.
VARP convolved(const Node& n, const VARP& x, const VARP& weight, const VARP& bias);
VARP averaged(const Node& n, const VARP& x);

}  // namespace lz::onnx_reader
