// The table of built-in converters. Its rows stand in converters/, by family.
#pragma once

#include "formats/onnx/reader/node.hpp"

namespace lz::onnx_reader {

/// Null if the op has none.
const ConverterRow* builtInConverter(std::string_view op);
Values runConverter(const ConverterRow& row, const Node& node);

ConverterRows elementwiseConverters();
ConverterRows shapeConverters();
ConverterRows indexingConverters();
ConverterRows reductionConverters();
ConverterRows windowConverters();
ConverterRows layerConverters();
ConverterRows resamplingConverters();
ConverterRows controlFlowConverters();
ConverterRows sequenceConverters();
ConverterRows attentionConverters();
ConverterRows recurrentConverters();
ConverterRows quantizedConverters();
ConverterRows signalConverters();
ConverterRows featureConverters();
ConverterRows optimizerStepConverters();

}  // namespace lz::onnx_reader
