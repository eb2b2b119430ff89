// Converters of Fourier transforms and mel filters. A transform is a product with its matrix.
#include <numbers>

#include "formats/onnx/reader/converter_table.hpp"
#include "lazulite/ops/linalg.hpp"

namespace lz::onnx_reader {
namespace {

/// The transform of `x` [..., samples, 1 or 2], cut or padded to `length` samples.
VARP fourier(const VARP& x, const VARP& length, bool inverse, bool oneSided) {
  const VARP half = floorDivide(length, 2) + 1;
  const VARP signal = sliced(x, -2, 0, inverse && oneSided ? half : length);
  const VARP samples = positionsAlong(signal, -2, 1);
  const VARP turns = remainder(samples * countTo(oneSided && !inverse ? half : length), length);
  const VARP angles = cast(turns, DType::Float64) / length * ((inverse ? 2 : -2) * std::numbers::pi);
  VARP factors = inverse ? 1 / cast(length, DType::Float64) : scalar(1, DType::Float64);
  // Each frequency stands for its mirror image too, unless it is its own.
  if (inverse && oneSided) factors = where(equal(remainder(samples * 2, length), 0), factors, factors * 2);
  // The sine of pi is not quite 0 in floating point.
  const VARP sines = cast(where(equal(turns * 2, length), 0, sin(angles)) * factors, x.dtype());
  const VARP cosines = cast(cos(angles) * factors, x.dtype());

  const int64_t parts = extentOf(x, -1);
  if (parts != 1 && !mayEqual(parts, 2))
    fail<ShapeError>("the last axis of ", declaredType(x), " must have size 1 or 2");
  VARP real = matmul(select(signal, -1, 0), cosines);
  VARP imaginary = matmul(select(signal, -1, 0), sines);
  if (parts != 1) {
    // Zeros, where a free last axis turns out to have size 1.
    const VARP second = sum(slice(signal, -1, 1), {-1});
    real = real - matmul(second, sines);
    imaginary = imaginary + matmul(second, cosines);
  }
  return inverse && oneSided ? unsqueeze(real, {-1}) : stack({real, imaginary}, -1);
}

VARP integerAt(const Node& n, size_t index) { return cast(asScalar(n.input(index)), DType::Int64); }

VARP transformed(const Node& n) {
  const VARP& x = n.input(0);
  const bool inverse = n.flag("inverse");
  const bool oneSided = n.flag("onesided");
  const VARP given = n.has(2) ? integerAt(n, 2) : scalar(n.integer("axis", n.opset() < 20 ? 1 : -2));
  // The last axis holds the real and the imaginary part.
  const VARP axis = where(equal(given, -1), x.rank(), where(given < 0, given + 1, given));
  return forAxis(axis, x.rank() - 1, [&](int64_t along) {
    const VARP size = sizeOf(x, along);
    const VARP length = n.has(1) ? integerAt(n, 1) : inverse && oneSided ? (size - 1) * 2 : size;
    return moveAxis(fourier(moveAxis(x, along, -2), length, inverse, oneSided), -2, along);
  });
}

VARP shortTimeTransformed(const Node& n) {
  const VARP x = n.input(0).rank() == 2 ? unsqueeze(n.input(0), {2}) : n.inputOfRank(0, 3);
  const VARP step = integerAt(n, 1);
  const VARP length = n.has(3) ? integerAt(n, 3) : n.has(2) ? sizeOf(n.input(2), 0) : sizeOf(x, 1);
  const VARP starts = countTo(floorDivide(sizeOf(x, 1) - length, step) + 1) * step;
  const VARP frames = take(x, unsqueeze(starts, {1}) + countTo(length), 1);
  return fourier(n.has(2) ? frames * unsqueeze(n.setting(2), {1}) : frames, length, false,
                 n.flag("onesided", true));
}

VARP melFilters(const Node& n) {
  const auto melAt = [&](size_t index) {
    return log10(cast(asScalar(n.input(index)), DType::Float64) / 700 + 1);
  };
  const VARP count = integerAt(n, 0) + 2;
  const VARP length = integerAt(n, 1);
  const VARP mels = melAt(3) + (melAt(4) - melAt(3)) / count * countTo(count);
  const VARP edges = floor((pow(10, mels) - 1) * 700 * (length + 1) / integerAt(n, 2));
  const VARP low = slice(edges, 0, 0, -2);
  const VARP peak = slice(edges, 0, 1, -1);
  const VARP high = slice(edges, 0, 2);
  const VARP bins = unsqueeze(countTo(floorDivide(length, 2) + 1), {1});
  const VARP slopes =
      where(bins < peak, (bins - low) / maximum(peak - low, 1), (high - bins) / maximum(high - peak, 1));
  return cast(where(equal(bins, peak), 1, relu(slopes)), n.dtype("output_datatype", DType::Float32));
}

}  // namespace

ConverterRows signalConverters() {
  constexpr std::string_view kByMatrix = "time and memory grow with the square of the length";
  return {{"DFT", transformed, kByMatrix},
          {"MelWeightMatrix", melFilters},
          {"STFT", shortTimeTransformed, kByMatrix}};
}

}  // namespace lz::onnx_reader
