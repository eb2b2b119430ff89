// Joins the families of converters into one table.
#include "formats/onnx/reader/converter_table.hpp"

#include <map>

#include "formats/onnx/onnx_format.hpp"

namespace lz {
namespace onnx_reader {
namespace {

using Table = std::map<std::string_view, ConverterRow>;

const Table& table() {
  static const Table rows = [] {
    Table all;
    for (const auto family :
         {elementwiseConverters, shapeConverters, indexingConverters, reductionConverters, windowConverters,
          layerConverters, resamplingConverters, controlFlowConverters, sequenceConverters,
          attentionConverters, recurrentConverters, quantizedConverters, signalConverters, featureConverters,
          optimizerStepConverters}) {
      for (const ConverterRow& row : family()) all.emplace(row.op, row);
    }
    return all;
  }();
  return rows;
}

Values asValues(const VARP& tensor) { return {{tensor}}; }
Values asValues(const VARPS& tensors) { return valuesOf(tensors); }
Values asValues(Values values) { return values; }

}  // namespace

const ConverterRow* builtInConverter(std::string_view op) {
  const auto found = table().find(op);
  return found == table().end() ? nullptr : &found->second;
}

Values runConverter(const ConverterRow& row, const Node& node) {
  return std::visit([&](auto convert) { return asValues(convert(node)); }, row.convert);
}

}  // namespace onnx_reader

std::map<std::string, std::string> builtInOnnxOps() {
  std::map<std::string, std::string> ops;
  for (const auto& [op, row] : onnx_reader::table()) ops.emplace(op, row.note);
  return ops;
}

}  // namespace lz
