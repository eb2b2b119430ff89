// Quantised tensors and int8 weights as QuantizeLinear and DequantizeLinear, where those can express them.
#include <algorithm>
#include <cmath>
#include <optional>

#include "formats/onnx/writer/graph_builder.hpp"

namespace lz::onnx_writer {
namespace {

/// A scale and a zero point, as ONNX takes them for one tensor or along one axis.
struct LinearSettings {
  Wire scale;
  Wire zero;
  Settings axis;
};

std::optional<LinearSettings> linearSettingsOf(const Step& n, DType codes) {
  const Type& x = n.type(0);
  const Type& scale = n.type(1);
  if (x.dtype != DType::Float32 || n.results[0] != x || !isFixed(scale.shape) || !isFixed(n.type(2).shape))
    return std::nullopt;
  const int64_t count = scale.count();
  const auto along = std::ranges::find(scale.shape, count);
  if (count != 1 && along == scale.shape.end()) return std::nullopt;
  const Shape shape = count == 1 ? Shape{} : Shape{count};
  const auto inShape = [&](const Carried& setting) {
    if (setting.type.shape == shape) return setting.wire;
    return setting.contents ? n.builder.constant(setting.contents.reshaped(shape)).wire
                            : n.add("Reshape", {setting.wire, n.builder.integers(shape)});
  };

  const Carried zero = n.builder.beforeCast(n.operands[2]);
  const bool matches = zero.type.count() == count && (count == 1 || zero.type.shape == scale.shape);
  LinearSettings settings;
  if (zero.contents && (matches || zero.type.count() == 1)) {
    std::vector<double> points = zero.contents.toVector<double>();
    points.resize(count, points[0]);
    const Tensor whole = Tensor::from(points, shape).to(codes);
    if (whole.toVector<double>() != points ||
        (codes == DType::Int32 && std::ranges::count(points, 0) != count))
      return std::nullopt;
    settings.zero = n.builder.constant(whole).wire;
  } else if (matches && zero.type.dtype == codes) {
    settings.zero = inShape(zero);
  } else {
    return std::nullopt;
  }
  settings.scale = inShape(n.operands[1]);
  if (count != 1) settings.axis.emplace_back("axis", x.rank() - (scale.shape.end() - along));
  return settings;
}

Wires convertQuantize(const Step& n) {
  const double low = n.attributes.real("low");
  const DType codes = low == 0 ? DType::UInt8 : DType::Int8;
  const bool fills = (low == 0 || low == -128) && n.attributes.real("high") == low + 255;
  const std::optional<LinearSettings> settings = fills ? linearSettingsOf(n, codes) : std::nullopt;
  if (!settings) return n.decompose();
  const Wire wire = n.add("QuantizeLinear", {n.input(0), settings->scale, settings->zero}, settings->axis);
  return {n.builder.castToFloat({{{codes, n.type(0).shape}}, wire}, DType::Float32)};
}

Wires convertDequantize(const Step& n) {
  const Carried codes = n.builder.beforeCast(n.operands[0]);
  const DType dtype = codes.type.dtype;
  const bool isTaken = dtype == DType::UInt8 || dtype == DType::Int8 || dtype == DType::Int32;
  const std::optional<LinearSettings> settings = isTaken ? linearSettingsOf(n, dtype) : std::nullopt;
  if (!settings) return n.decompose();
  return {n.add("DequantizeLinear", {codes.wire, settings->scale, settings->zero}, settings->axis)};
}

Wires convertUnpack(const Step& n) {
  const Shape& shape = n.type(0).shape;
  if (!isFixed(shape)) return n.refuse("with free dimensions");
  if (n.type(0).dtype != DType::Int8 || n.type(1).shape != Shape{shape[0], 1}) return n.decompose();
  const Wire scales = n.add("Reshape", {n.input(1), n.builder.integers({shape[0]})});
  const Wire zeros = n.builder.constant(Tensor::from(std::vector<int8_t>(shape[0]), {shape[0]})).wire;
  if (!n.attributes.flag("transposed"))
    return {n.add("DequantizeLinear", {n.input(0), scales, zeros}, {{"axis", 0}})};
  // Runtimes fold this, and want nothing between the dequantisation and its product.
  return {n.add("DequantizeLinear", {n.add("Transpose", {n.input(0)}), scales, zeros}, {{"axis", 1}})};
}

}  // namespace

Converters quantizedConverters() {
  return {{Op::Quantize, convertQuantize},
          {Op::Dequantize, convertDequantize},
          {Op::UnpackWeight, convertUnpack}};
}

}  // namespace lz::onnx_writer
