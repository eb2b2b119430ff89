// Products, convolutions and normalisations as ONNX nodes, with their weights and biases.
#include <algorithm>

#include "core/einsum.hpp"
#include "core/shape_math.hpp"
#include "express/apply.hpp"
#include "express/ops/array_rules.hpp"
#include "formats/onnx/writer/layer_converters.hpp"
#include "lazulite/ops/creation.hpp"
#include "lazulite/ops/elementwise.hpp"
#include "lazulite/ops/linalg.hpp"
#include "lazulite/ops/movement.hpp"
#include "lazulite/ops/reduction.hpp"
#include "lazulite/ops/reshape.hpp"

namespace lz::onnx_writer {
namespace {

bool isGemm(const Step& n) {
  return n.type(0).rank() == 2 && n.type(1).rank() == 2 && isFloating(n.type(0).dtype);
}

Wire addGemm(const Step& n, Wire bias) {
  return n.add("Gemm", {n.input(0), n.input(1), bias},
               {{"transA", n.attributes.flag("transpose_a")}, {"transB", n.attributes.flag("transpose_b")}});
}

/// A weight keeps its name and shape, and runtimes fold its transpose.
Wires convertMatMul(const Step& n) {
  const bool transposeA = n.attributes.flag("transpose_a");
  const bool transposeB = n.attributes.flag("transpose_b");
  if (isGemm(n) && (transposeA || transposeB)) return {addGemm(n, {})};
  return {n.add("MatMul", n.lower([&](const VARPS& in) {
    return VARPS{transposeA ? transpose(in[0]) : in[0], transposeB ? transpose(in[1]) : in[1]};
  }))};
}

Wire addConv(const Step& n, Wire bias) {
  const Attributes& window = n.attributes;
  if (!n.isKnown("padding") || !n.isKnown("stride"))
    return n.refuse("with a window that depends on a free size")[0];
  Settings settings = {{"strides", window.ints("stride")},
                       {"pads", window.ints("padding")},
                       {"dilations", window.ints("dilation")},
                       {"group", window.integer("groups")}};
  const Shape kernel(n.type(1).shape.begin() + 2, n.type(1).shape.end());
  if (isFixed(kernel)) settings.emplace_back("kernel_shape", kernel);
  if (n.op != Op::Conv) settings.emplace_back("output_padding", window.ints("output_padding"));
  return n.add(n.op == Op::Conv ? "Conv" : "ConvTranspose", {n.input(0), n.input(1), bias}, settings);
}

Wires convertConv(const Step& n) { return {addConv(n, {})}; }

/// Spelled out, without "..." and with the result's indices.
Wires convertEinsum(const Step& n) {
  constexpr std::string_view kLetters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
  std::vector<Shape> shapes;
  Wires inputs;
  for (const Carried& operand : n.operands) {
    shapes.push_back(operand.type.shape);
    inputs.push_back(operand.wire);
  }
  const EinsumEquation equation(n.attributes.text("equation"), shapes);
  std::map<int64_t, size_t> letters;
  std::string text;
  const auto spell = [&](const Ints& indices) {
    for (const int64_t index : indices)
      text += kLetters[letters.emplace(index, letters.size()).first->second % kLetters.size()];
  };
  for (size_t i = 0; i < shapes.size(); ++i) {
    spell(equation.operands[i]);
    text += i + 1 < shapes.size() ? "," : "->";
  }
  spell(equation.result);
  if (letters.size() > kLetters.size()) return n.refuse("with more than 52 indices");
  return {n.add("Einsum", inputs, {{"equation", text}})};
}

/// The first of its axes if it is a layer norm, or else -1. ONNX takes that node's statistics in float32.
int64_t layerNormAxis(const Step& n) {
  const int rank = n.type(0).rank();
  Ints axes = normalizeAxes(n.attributes.ints("axes"), rank);
  std::sort(axes.begin(), axes.end());
  const bool fits = n.attributes.flag("center") && !axes.empty() && axes == axesFrom(axes[0], rank);
  return fits && n.type(0).dtype == DType::Float32 ? axes[0] : -1;
}

Wire addLayerNorm(const Step& n, Wire weight, Wire bias) {
  return n.add("LayerNormalization", {n.input(0), weight, bias},
               {{"axis", layerNormAxis(n) - n.type(0).rank()}, {"epsilon", n.attributes.real("epsilon")}});
}

Wires convertStandardize(const Step& n) {
  if (const int64_t first = layerNormAxis(n); first >= 0) {
    const Wire ones =
        n.compute([&](const VARPS& in) { return expandTo(scalar(1.0), slice(shapeOf(in[0]), 0, first)); });
    return {addLayerNorm(n, ones, {})};
  }
  return {n.compute([&](const VARPS& in) {
    const Ints& axes = n.attributes.ints("axes");
    VARP x = widen(in[0]);
    if (n.attributes.flag("center")) x = x - mean(x, axes, true);
    const VARP squares = apply(Op::Pow, {x, scalar(2, x.dtype())});
    return cast(x / sqrt(mean(squares, axes, true) + n.attributes.real("epsilon")), in[0].dtype());
  })};
}

/// The layer norm that `scaling` multiplies by a weight of the normalised shape.
const Step* layerNormUnder(const Step& scaling) {
  const Step* norm = scaling.feeder(0, Op::Standardize);
  if (scaling.op != Op::Multiply || norm == nullptr || layerNormAxis(*norm) < 0) return nullptr;
  const Shape& shape = norm->type(0).shape;
  const Shape normalised(shape.begin() + layerNormAxis(*norm), shape.end());
  return isFixed(normalised) && scaling.type(1).shape == normalised ? norm : nullptr;
}

Wires convertGroupNorm(const Step& n) {
  return {n.compute([&](const VARPS& in) {
    const int64_t groups = n.attributes.integer("groups");
    VARP each = floorDivide(sizeOf(in[0], 1), groups);
    for (int axis = 2; axis < in[0].rank(); ++axis) each = each * sizeOf(in[0], axis);
    const VARP grouped = reshapeTo(in[0], concat({sizeOf(in[0], 0), constant(Ints{groups}, {1}), each}));
    const Attributes attributes{
        {"axes", Ints{2}}, {"epsilon", n.attributes.real("epsilon")}, {"center", true}};
    return reshapeTo(apply(Op::Standardize, {grouped}, attributes), shapeOf(in[0]));
  })};
}

/// For a batch norm that uses the batch's statistics even in eval mode.
VARPS normalizeByBatch(const VARPS& in, const Attributes& attributes) {
  const VARP x = widen(in[0]);
  Ints axes = allAxes(x.rank());
  axes.erase(axes.begin() + 1);
  VARP count = scalar(1, x.dtype());
  for (const int64_t axis : axes) count = count * sizeOf(x, axis);
  const VARP batchMean = mean(x, axes);
  const VARP batchVariance = variance(x, axes, false, 0);
  const auto moved = [momentum = attributes.real("momentum")](const VARP& running, const VARP& batch) {
    return cast(running * (1 - momentum) + batch * momentum, running.dtype());
  };
  return {apply(Op::BatchNorm, {in[0], batchMean, batchVariance, in[3], in[4]},
                attributes.with({"training", false})),
          moved(in[1], batchMean), moved(in[2], batchVariance * count / (count - 1))};
}

Wires convertBatchNorm(const Step& n) {
  if (n.attributes.flag("training"))
    return n.lower([&](const VARPS& in) { return normalizeByBatch(in, n.attributes); });
  const DType dtype = n.type(0).dtype;
  const auto operand = [&](size_t index) {
    return n.builder.cast(n.input(index), n.type(index).dtype, dtype);
  };
  // ONNX's momentum is the share that the old statistics keep.
  return {n.add("BatchNormalization", {n.input(0), operand(3), operand(4), operand(1), operand(2)},
                {{"epsilon", n.attributes.real("epsilon")}, {"momentum", 1 - n.attributes.real("momentum")}}),
          n.input(1), n.input(2)};
}

}  // namespace

Wire withWeightAndBias(const Step& step) {
  if (const Step* norm = layerNormUnder(step)) return addLayerNorm(*norm, step.input(1), {});
  if (step.op != Op::Add || step.feeders[0] == nullptr) return {};
  const Step& layer = *step.feeders[0];
  const Shape& bias = step.type(1).shape;
  if (const Step* norm = layerNormUnder(layer); norm && bias == layer.type(1).shape) {
    return addLayerNorm(*norm, layer.input(1), step.input(1));
  }
  const Shape& result = step.type(0).shape;
  if (result.size() < 2 || result[1] == kFree) return {};
  if (layer.op == Op::MatMul && isGemm(layer) && bias == Shape{result[1]})
    return addGemm(layer, step.input(1));

  Shape perChannel(result.size() - 1, 1);
  perChannel[0] = result[1];
  const Step* spread = step.feeder(1, Op::Unsqueeze);
  const bool isConv = layer.op == Op::Conv || layer.op == Op::ConvInputGradient;
  return isConv && spread && spread->type(0).rank() == 1 && bias == perChannel
             ? addConv(layer, spread->input(0))
             : Wire();
}

Converters layerConverters() {
  return {
      {Op::MatMul, convertMatMul},
      {Op::Conv, convertConv},
      {Op::ConvInputGradient, convertConv},
      {Op::Einsum, convertEinsum},
      {Op::BatchNorm, convertBatchNorm, Dtypes::Common},
      {Op::Standardize, convertStandardize},
      {Op::GroupNorm, convertGroupNorm},
  };
}

}  // namespace lz::onnx_writer
