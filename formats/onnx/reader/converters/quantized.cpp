// Converters of quantised graphs. All become float ops between `Quantize` and `Dequantize`, so gradients pass
// straight through rounding, and a plan finds the integer kernels.
#include "express/ops/quantized.hpp"
#include "express/ops/array_rules.hpp"
#include "express/ops/narrow.hpp"
#include "formats/onnx/reader/converter_table.hpp"
#include "formats/onnx/reader/converters/attention.hpp"
#include "formats/onnx/reader/converters/layers.hpp"
#include "formats/onnx/reader/converters/recurrent.hpp"
#include "formats/onnx/reader/converters/windows.hpp"
#include "formats/onnx/reader/graph.hpp"
#include "lazulite/grad.hpp"
#include "lazulite/ops/activation.hpp"
#include "lazulite/ops/linalg.hpp"

namespace lz::onnx_reader {
namespace {

VARP scaleAt(const Node& n, size_t index) { return widen(n.setting(index)); }

/// A scale or a zero point, which may be empty, for all of `x`, for each position of `axis`, or for blocks of
/// them.
VARP alignedWith(const VARP& x, const VARP& setting, int64_t axis, int64_t block = 0) {
  if (!setting) return setting;
  if (declaredType(setting).count() == 1) return asScalar(setting);
  if (block > 0) return take(setting, floorDivide(positionsAlong(x, axis), block), axis);
  return setting.rank() == 1 ? withTrailingAxes(setting, x.rank() - 1 - normalizeAxis(axis, x.rank()))
                             : setting;
}

/// The integers less their zero point, which may be empty, times `scale`.
VARP dequantized(const Value& integers, const Operand& scale, const VARP& zero,
                 DType dtype = DType::Float32) {
  if (!integers.tensor) fail<TypeError>("a sequence cannot be quantised");
  const VARP codes = cast(integers.asFloat ? integers.asFloat : integers.tensor, dtype);
  return zero ? dequantizeCodes(codes, scale, zero) : dequantizeCodes(codes, scale, 0);
}

VARP centered(const Value& integers, const VARP& zero, DType dtype = DType::Float32) {
  return dequantized(integers, 1, zero, dtype);
}

Value rounded(const VARP& x, const Operand& scale, const VARP& zero, ElementType type) {
  if (!isInteger(type.dtype) || byteSize(type.dtype) > 2)
    fail<TypeError>("quantising to ", type.dtype, " is not supported");
  const int64_t levels = int64_t{1} << (type.bits > 0 ? type.bits : 8 * byteSize(type.dtype));
  const int64_t lowest = isUnsigned(type.dtype) ? 0 : -levels / 2;
  const VARP codes =
      quantizeToCodes(x, scale, zero ? Operand(zero) : Operand(0), lowest, lowest + levels - 1);
  return {cast(codes, type.dtype), type.bits, codes};
}

ElementType typeOfZero(const Node& n, size_t index, DType fallback = DType::UInt8) {
  return n.has(index) ? ElementType{n.input(index).dtype(), n.value(index).bits} : ElementType{fallback};
}

Values quantize(const Node& n) {
  const VARP& x = n.input(0);
  const auto aligned = [&](const VARP& setting) {
    return alignedWith(x, setting, n.integer("axis", 1), n.integer("block_size", 0));
  };
  const DType precision = n.dtype("precision", n.input(1).dtype());
  const VARP scale = cast(aligned(n.setting(1)), precision);
  const VARP zero = aligned(n.optional(2));
  const int64_t code = n.integer("output_dtype", 0);
  const ElementType type = code != 0 ? elementType(code) : typeOfZero(n, 2);
  // Only the division has the precision that is asked for.
  return {precision == DType::Float32 ? rounded(cast(x, precision), scale, zero, type)
                                      : rounded(widen(cast(x, precision) / scale), 1, zero, type)};
}

VARP dequantize(const Node& n) {
  const auto aligned = [&](const VARP& setting) {
    return alignedWith(n.input(0), setting, n.integer("axis", 1), n.integer("block_size", 0));
  };
  return cast(dequantized(n.value(0), aligned(scaleAt(n, 1)), aligned(n.optional(2))),
              n.dtype("output_dtype", n.input(1).dtype()));
}

/// The integers, their scale and their zero point.
Values quantizedByRange(const VARP& x) {
  const VARP seen = stopGradient(x);
  const VARP low = minimum(amin(seen), 0);
  const VARP range = maximum(amax(seen), 0) - low;
  const VARP scale = where(equal(range, 0), 1, range) / 255;
  const VARP zero = round(clip(-low / scale, 0, 255));
  return {rounded(x, scale, zero, {DType::UInt8}), {scale}, {cast(zero, DType::UInt8)}};
}

/// The real numbers that three inputs stand for: integers, a scale and a zero point.
VARP realAt(const Node& n, size_t first, int64_t axis = -1) {
  const VARP& x = n.input(first);
  return dequantized(n.value(first), alignedWith(x, scaleAt(n, first + 1), axis),
                     alignedWith(x, n.optional(first + 2), axis));
}

/// `y` by the scale at `index`, and the zero point after it.
Values requantized(const Node& n, const VARP& y, size_t index, DType fallback = DType::UInt8) {
  const VARP zero = n.has(index + 1) ? asScalar(n.input(index + 1)) : VARP();
  return {rounded(y, asScalar(scaleAt(n, index)), zero, typeOfZero(n, index + 1, fallback))};
}

/// The float that sums this many products of 8-bit integers exactly.
DType exactFor(int64_t depth) {
  return depth != kFree && depth <= (1 << 24) / (255 * 255) ? DType::Float32 : DType::Float64;
}

VARP integerProduct(const Value& a, const VARP& aZero, const Value& b, const VARP& bZero,
                    DType dtype = DType::Float32) {
  return matmul(centered(a, alignedWith(a.tensor, aZero, -2), dtype), centered(b, bZero, dtype));
}

VARP integerConv(const Node& n, size_t xZero, size_t weight, size_t weightZero, DType dtype,
                 const VARP& bias = {}) {
  return convolved(n, centered(n.value(0), alignedWith(n.input(0), n.optional(xZero), 1), dtype),
                   centered(n.value(weight), alignedWith(n.input(weight), n.optional(weightZero), 0), dtype),
                   bias);
}

Values linearConv(const Node& n) {
  const VARP sums = integerConv(n, 2, 3, 5, DType::Float32, n.optional(8));
  return requantized(n, sums * (scaleAt(n, 1) * alignedWith(sums, scaleAt(n, 4), 1)), 6);
}

Values linearMatMul(const Node& n) {
  const VARP sums = integerProduct(n.value(0), n.optional(2), n.value(3), n.optional(5));
  return requantized(n, sums * (alignedWith(n.input(0), scaleAt(n, 1), -2) * scaleAt(n, 4)), 6);
}

Values linearGemm(const Node& n) {
  const auto operand = [&](size_t first, bool transposed) {
    const VARP x =
        centered(n.value(first), alignedWith(n.input(first), n.optional(first + 2), transposed ? 0 : 1));
    return transposed ? transpose(x) : x;
  };
  VARP sums = matmul(operand(0, n.flag("transA")), operand(3, n.flag("transB")));
  if (n.has(6)) sums = sums + cast(n.input(6), DType::Float32);
  const VARP y = sums * (scaleAt(n, 1) * scaleAt(n, 4) * n.real("alpha", 1));
  return n.has(7) ? requantized(n, y, 7) : Values{{y}};
}

VARP plus(const VARP& x, const VARP& bias) { return bias ? x + bias : x; }

VARP dynamicMatMul(const Node& n) {
  const Values a = quantizedByRange(n.input(0));
  return plus(integerProduct(a[0], a[2].tensor, n.value(1), n.optional(3)) * (a[1].tensor * scaleAt(n, 2)),
              n.optional(4));
}

VARP matMulToFloat(const Node& n) {
  const VARP sums = integerProduct(n.value(0), n.optional(4), n.value(1), n.optional(5));
  return plus(cast(sums * (scaleAt(n, 2) * scaleAt(n, 3)), n.input(2).dtype()), n.optional(6));
}

VARPS quantizedAttention(const Node& n) {
  const VARP sums = integerProduct(n.value(0), n.optional(6), n.value(1), n.optional(7));
  return selfAttention(n, sums * (scaleAt(n, 3) * scaleAt(n, 4)) + n.input(2), n.optional(5), n.optional(8),
                       {});
}

VARPS dynamicLstm(const Node& n) {
  const auto weights = [&](size_t index, size_t scale) {
    const auto aligned = [](const VARP& x) {
      return x.rank() == 1 ? unsqueeze(x, {1, 2}) : unsqueeze(x, {1});
    };
    return transpose(centered(n.value(index), aligned(n.input(scale + 1))) * aligned(scaleAt(n, scale)));
  };
  return lstmWith(n, weights(1, 8), weights(2, 10));
}

/// The numbers of `bits` bits in the bytes of the last axis, lowest first.
VARP fieldsOf(const VARP& bytes, int64_t bits) {
  if (bytes.dtype() != DType::UInt8 || (bits != 2 && bits != 4 && bits != 8)) {
    fail<TypeError>("numbers of ", bits, " bits in ", bytes.dtype(), " are not supported");
  }
  if (bits == 8) return bytes;
  return flatten(
      bitwiseAnd(shiftRight(unsqueeze(bytes, {-1}), arange(0, 8, bits, DType::UInt8)), (1 << bits) - 1), -2);
}

VARP blockMatMul(const Node& n) {
  n.refuseInput(4, "g_idx");
  const int64_t bits = n.integer("bits", 4);
  const int64_t rows = n.integer("N");
  const int64_t blockSize = n.integer("block_size");
  if (bits == 4 && !n.has(3) && n.input(1).dtype() == DType::UInt8 && blockSize > 0 &&
      n.integer("K") % blockSize == 0) {
    // This is how narrow weights are stored.
    const VARP narrow = unpackWeight({reshape(n.input(1), {rows, n.integer("K") / 2}),
                                      reshape(scaleAt(n, 2), {rows, n.integer("K") / blockSize})});
    return linear(n.input(0), cast(narrow, n.input(0).dtype()), n.optional(5));
  }
  const VARP scales = reshape(scaleAt(n, 2), {rows, -1, 1});
  const VARP blocks = reshaped(fieldsOf(n.input(1), bits), {sizesOf(scales, 0, 2), blockSize});
  VARP zero = scalar(int64_t{1} << (bits - 1));
  if (n.has(3)) {
    zero = reshape(n.setting(3), {rows, -1});
    zero = unsqueeze(isFloating(zero.dtype()) ? zero : sliced(fieldsOf(zero, bits), 1, 0, sizeOf(scales, 1)),
                     {-1});
  }
  const VARP weight = slice(flatten(centered({blocks}, zero) * scales, 1), 1, 0, n.integer("K"));
  return linear(n.input(0), cast(weight, n.input(0).dtype()), n.optional(5));
}

VARP gatherBlocks(const Node& n) {
  const int64_t axis = n.integer("quantize_axis", 1);
  const int64_t block = n.integer("block_size", 128);
  // Narrow numbers have an element type of their own, or else are packed into bytes.
  const int64_t bits = n.value(0).bits > 0 ? 0 : n.integer("bits", 4);
  const auto numbers = [&](size_t index) {
    return bits > 0 ? fieldsOf(n.input(index), bits) : n.input(index);
  };
  const VARP table = numbers(0);
  const VARP zero =
      n.has(3) ? alignedWith(table, numbers(3), axis, block) : scalar(bits > 0 ? 1 << (bits - 1) : 0);
  const VARP values = centered({table}, zero) * alignedWith(table, scaleAt(n, 2), axis, block);
  return take(cast(values, n.input(2).dtype()), n.input(1), n.integer("gather_axis", 0));
}

VARPS quantizedEmbedding(const Node& n) {
  const auto real = [&](size_t index) {
    return centered(n.value(index), n.optional(index + 11)) * scaleAt(n, index + 6);
  };
  return embeddedAndNormalized(n, real, {});
}

/// (x, its scale and zero point, those of the result)
template <VARP (*Function)(const Node&, const VARP&)>
Values linearUnary(const Node& n) {
  const bool channelsLast = n.flag("channels_last");
  const VARP y = Function(n, channelsLast ? moveAxis(realAt(n, 0), -1, 1) : realAt(n, 0));
  return requantized(n, channelsLast ? moveAxis(y, 1, -1) : y, 3, n.input(0).dtype());
}

VARP globalAverage(const Node& /*n*/, const VARP& x) { return mean(x, spatialAxes(x), true); }
VARP leaky(const Node& n, const VARP& x) { return leakyRelu(x, n.real("alpha", 0.01)); }
VARP logistic(const Node& /*n*/, const VARP& x) { return sigmoid(x); }

VARP softmaxOf(const Node& n, const VARP& x) {
  const int axis = n.axis(x, -1);
  return n.integer("opset") >= 13 ? softmax(x, axis) : reshaped(softmax(flatten(x, axis)), {shapeOf(x)});
}

template <VARP (*Function)(const Operand&, const Operand&)>
Values linearBinary(const Node& n) {
  return requantized(n, Function(realAt(n, 0), realAt(n, 3)), 6, n.input(0).dtype());
}

Values linearConcat(const Node& n) {
  VARPS parts;
  for (size_t first = 2; first < n.inputCount(); first += 3) parts.push_back(realAt(n, first));
  return requantized(n, concat(parts, n.integer("axis")), 0);
}

}  // namespace

ConverterRows quantizedConverters() {
  constexpr std::string_view kIntegers = "integers of 2 to 16 bits; not float8 or float4";
  return {
      {"ConvInteger",
       [](const Node& n) {
         const VARP& weight = n.input(1);
         const DType dtype =
             exactFor(productOf(declaredType(weight).shape, 1, 2 + spatialAxes(weight).size()));
         return cast(integerConv(n, 2, 1, 3, dtype), DType::Int32);
       }},
      {"DequantizeLinear", dequantize, "not from float8 or float4"},
      {"DynamicQuantizeLinear", [](const Node& n) { return quantizedByRange(n.input(0)); }},
      {"MatMulInteger",
       [](const Node& n) {
         const DType dtype = exactFor(extentOf(n.input(1), n.input(1).rank() > 1 ? -2 : 0));
         return cast(integerProduct(n.value(0), n.optional(2), n.value(1), n.optional(3), dtype),
                     DType::Int32);
       }},
      {"QLinearConv", linearConv},
      {"QLinearMatMul", linearMatMul},
      {"QuantizeLinear", quantize, kIntegers},

      {"com.microsoft::DequantizeLinear", dequantize},
      {"com.microsoft::DynamicQuantizeLSTM", dynamicLstm,
       "only the weights are quantised, not the activations"},
      {"com.microsoft::DynamicQuantizeMatMul", dynamicMatMul},
      {"com.microsoft::GatherBlockQuantized", gatherBlocks},
      {"com.microsoft::MatMulIntegerToFloat", matMulToFloat},
      {"com.microsoft::MatMulNBits", blockMatMul, "2, 4 or 8 bits, without `g_idx`"},
      {"com.microsoft::QAttention", quantizedAttention,
       "without `do_rotary` and a shared buffer for the past"},
      {"com.microsoft::QEmbedLayerNormalization", quantizedEmbedding},
      {"com.microsoft::QGemm", linearGemm},
      {"com.microsoft::QLinearAdd", linearBinary<add>},
      {"com.microsoft::QLinearAveragePool", linearUnary<averaged>},
      {"com.microsoft::QLinearConcat", linearConcat},
      {"com.microsoft::QLinearGlobalAveragePool", linearUnary<globalAverage>},
      {"com.microsoft::QLinearLeakyRelu", linearUnary<leaky>},
      {"com.microsoft::QLinearMul", linearBinary<multiply>},
      {"com.microsoft::QLinearSigmoid", linearUnary<logistic>},
      {"com.microsoft::QLinearSoftmax", linearUnary<softmaxOf>},
      {"com.microsoft::QLinearWhere",
       [](const Node& n) { return requantized(n, where(n.input(0), realAt(n, 1), realAt(n, 4)), 7); }},
      {"com.microsoft::QuantizeLinear", quantize, kIntegers},
  };
}

}  // namespace lz::onnx_reader
