// ONNX has one node for a convolution, a dense layer or a layer norm together with its weight and bias.
#pragma once

#include "formats/onnx/writer/graph_builder.hpp"

namespace lz::onnx_writer {

/// That node, if `step` is the addition or multiplication which ends such a layer. The nodes that were
/// written for the layer's earlier steps are then unused.
Wire withWeightAndBias(const Step& step);

}  // namespace lz::onnx_writer
