// Converters of convolutions, pooling and the other ops that slide a window.
#include "formats/onnx/reader/converters/windows.hpp"

#include <algorithm>
#include <limits>

#include "core/window.hpp"
#include "formats/onnx/reader/converter_table.hpp"
#include "lazulite/ops/conv.hpp"
#include "lazulite/ops/pool.hpp"

namespace lz::onnx_reader {
namespace {

enum class AutoPad : uint8_t { NotSet, Valid, SameUpper, SameLower };

struct Sliding {
  Sliding(const Node& n, Ints kernelSizes)
      : kernel(std::move(kernelSizes)),
        count(kernel.size()),
        stride(n.ints("strides", Ints(count, 1))),
        dilation(n.ints("dilations", Ints(count, 1))),
        autoPad(n.text("auto_pad", "").empty()
                    ? AutoPad::NotSet
                    : static_cast<AutoPad>(
                          n.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"}))),
        padding(autoPad == AutoPad::NotSet ? n.ints("pads", Ints(2 * count, 0)) : Ints(2 * count, 0)),
        axes(windowAxes({{"stride", stride}, {"dilation", dilation}, {"padding", padding}}, kernel)) {}

  bool padsToSame() const { return autoPad >= AutoPad::SameUpper; }

  void spread(size_t axis, int64_t total) {
    padding[axis] = autoPad == AutoPad::SameUpper ? total / 2 : total - total / 2;
    padding[count + axis] = total - padding[axis];
  }

  /// Works out the padding for `x`. Where that depends on a free size, it is left to `padded`.
  void fit(const VARP& x) {
    if (x.rank() != static_cast<int>(count) + 2) {
      fail<ShapeError>("a window of ", count, " axes does not fit the input ", declaredType(x));
    }
    if (!padsToSame()) return;
    same.emplace(x, axes, autoPad == AutoPad::SameLower);
    padding = same->known();
  }

  bool hasFreePadding() const { return same && !same->isKnown(); }
  VARP padded(const VARP& x, double value = 0) const { return same ? same->padded(x, value) : x; }

  Ints kernel;
  size_t count;
  Ints stride;
  Ints dilation;
  AutoPad autoPad;
  Ints padding;
  std::vector<WindowAxis> axes;
  std::optional<PaddingToSame> same;
};

Ints kernelOf(const Node& n, const VARP& weight) {
  Ints kernel;
  for (const int64_t axis : spatialAxes(weight)) kernel.push_back(extentOf(weight, axis));
  return isFixed(kernel) ? kernel : n.ints("kernel_shape");
}

VARP convolvedTransposed(const Node& n) {
  const VARP& x = n.input(0);
  Sliding window(n, kernelOf(n, n.input(1)));
  const size_t count = window.count;
  Ints extra = perAxis(n.ints("output_padding", Ints{0}), count, "output padding");
  validateShape(extra, false);
  const Ints wanted = n.ints("output_shape", Ints{});
  validateShape(wanted, false);
  if (!wanted.empty() && wanted.size() < count) fail<ShapeError>("output_shape ", wanted, " lacks an axis");
  for (size_t i = 0; i < count && (window.padsToSame() || !wanted.empty()); ++i) {
    int64_t total = extra[i] + window.axes[i].extent() - window.stride[i];
    if (!wanted.empty()) {
      const int64_t size = fixedExtentOf(x, 2 + i, "with output_shape, the input's size");
      total += elementCount({size, window.stride[i]}) - wanted[wanted.size() - count + i];
    }
    window.spread(i, std::max<int64_t>(total, 0));
    extra[i] += std::max<int64_t>(-total, 0);
  }
  return convTranspose(n.inputOfRank(0, n.input(1).rank()), n.input(1), n.optional(2),
                       {window.stride, window.padding, extra, window.dilation, n.integer("group", 1)});
}

Sliding poolWindow(const Node& n, const VARP& x) {
  Sliding window(n, n.ints("kernel_shape"));
  window.fit(x);
  return window;
}

bool roundsUp(const Node& n, const Sliding& window) { return n.flag("ceil_mode") && !window.padsToSame(); }

VARP windowSums(const Node& n, const Sliding& window, const VARP& x) {
  return averagePool(window.padded(x), window.kernel,
                     {window.stride, window.padding, window.dilation, roundsUp(n, window), true, 1});
}

/// Positions within a channel, counted with the first axis fastest.
VARP columnMajor(const VARP& x, const VARP& positions) {
  VARP rest = positions;
  VARP result = scalar(0);
  for (int64_t axis = x.rank() - 1; axis >= 2; --axis) {
    result = result * sizeOf(x, axis) + remainder(rest, sizeOf(x, axis));
    rest = floorDivide(rest, sizeOf(x, axis));
  }
  return result;
}

VARPS maxPooled(const Node& n) {
  const VARP& x = n.input(0);
  const Sliding window = poolWindow(n, x);
  const MaxPoolOptions options{window.stride, window.padding, window.dilation, roundsUp(n, window)};
  if (!n.wants(1)) {
    const VARP real = isFloating(x.dtype()) ? x : cast(x, DType::Float32);
    return {
        cast(maxPool(window.padded(real, -std::numeric_limits<double>::infinity()), window.kernel, options),
             x.dtype())};
  }
  if (window.hasFreePadding()) fail("indices are not supported where auto_pad depends on a free size");
  const auto [values, indices] = maxPoolWithIndices(x, window.kernel, options);
  const VARP channel = positionsAlong(x, 0, x.rank() - 1) * sizeOf(x, 1) + positionsAlong(x, 1, x.rank() - 2);
  return {values, channel * prod(sizesOf(x, 2, x.rank())) +
                      (n.flag("storage_order") ? columnMajor(x, indices) : indices)};
}

VARP maxUnpooled(const Node& n) {
  const Sliding window(n, n.ints("kernel_shape"));
  const VARP& x = n.inputOfRank(0, static_cast<int>(window.count) + 2);
  SizeParts sizes{sizesOf(x, 0, 2)};
  for (size_t i = 0; i < window.count; ++i) {
    const WindowAxis& axis = window.axes[i];
    sizes.emplace_back((sizeOf(x, 2 + i) - 1) * axis.stride + (axis.kernel - axis.before - axis.after));
  }
  const VARP shape = joined(sizes);
  const VARP blank = expanded(scalar(0, x.dtype()), {prod(shape)});
  const VARP y = reshaped(scatter(blank, 0, flatten(n.input(1)), flatten(x)), {shape});
  return n.has(2) ? padBy(y, integers(Ints(x.rank(), 0)), n.input(2) - shape) : y;
}

VARP lpPooled(const Node& n) {
  const VARP& x = n.input(0);
  const auto p = static_cast<double>(n.integer("p", 2));
  return pow(windowSums(n, poolWindow(n, x), pow(abs(x), p)), 1 / p);
}

VARP responseNormalized(const Node& n) {
  return localResponseNorm(n.input(0), n.integer("size"), n.real("alpha", 1e-4), n.real("beta", 0.75),
                           n.real("bias", 1));
}

/// Adds columns [N, C * taps, windows] back into an image.
VARP columnsToImage(const Node& n) {
  const VARP& columns = n.inputOfRank(0, 3);
  const VARP& image = n.inputOfRank(1, 1);
  const VARP& block = n.inputOfRank(2, 1);
  const int64_t count = fixedExtentOf(image, 0, "the number of axes");
  validateShape(Shape(std::min<int64_t>(2 * count, kMaxRank + 1), 1), false);
  const Ints stride = perAxis(n.ints("strides", Ints{1}), count, "stride");
  const Ints dilation = perAxis(n.ints("dilations", Ints{1}), count, "dilation");
  const Ints padding = perAxis(n.ints("pads", Ints{0}), 2 * count, "padding");
  const VARP before = integers({padding.begin(), padding.begin() + count});
  const VARP after = integers({padding.begin() + count, padding.end()});
  const VARP padded = image + before + after;
  VARP positions = scalar(0);
  for (int64_t i = 0; i < count; ++i) {
    const VARP size = take(padded, scalar(i));
    const VARP taps = take(block, scalar(i));
    const VARP windows = floorDivide(size - (taps - 1) * dilation[i] - 1, stride[i]) + 1;
    positions = positions * size + withTrailingAxes(countTo(taps) * dilation[i], 2 * count - 1 - i) +
                withTrailingAxes(countTo(windows) * stride[i], count - 1 - i);
  }
  const VARP leading = joined({sizeOf(columns, 0), floorDivide(sizeOf(columns, 1), prod(block))});
  const VARP blank = expanded(scalar(0, columns.dtype()), {leading, prod(padded)});
  const VARP sums = indexAdd(blank, 2, flatten(positions), reshaped(columns, {leading, -1}));
  return padBy(reshaped(sums, {leading, padded}), -before, -after);
}

}  // namespace

VARP convolved(const Node& n, const VARP& x, const VARP& weight, const VARP& bias) {
  Sliding window(n, kernelOf(n, weight));
  window.fit(x);
  return conv(window.padded(x), weight, bias,
              {window.stride, window.padding, window.dilation, n.integer("group", 1)});
}

VARP averaged(const Node& n, const VARP& x) {
  const Sliding window = poolWindow(n, x);
  const bool countsPadding = n.flag("count_include_pad");
  if (window.hasFreePadding() && !countsPadding) {
    const VARP ones = expanded(scalar(1, x.dtype()), {1, 1, sizesOf(x, 2, x.rank())});
    return windowSums(n, window, x) / windowSums(n, window, ones);
  }
  return averagePool(window.padded(x), window.kernel,
                     {window.stride, window.padding, window.dilation, roundsUp(n, window), countsPadding});
}

ConverterRows windowConverters() {
  constexpr std::string_view kThreeAxes = "1 to 3 spatial axes";
  return {
      {"Conv", [](const Node& n) { return convolved(n, n.input(0), n.input(1), n.optional(2)); }, kThreeAxes},
      {"ConvTranspose", convolvedTransposed, "1 to 3 spatial axes; `output_shape` needs a fixed input size"},
      {"Col2Im", columnsToImage},
      {"AveragePool", [](const Node& n) { return averaged(n, n.input(0)); }, kThreeAxes},
      {"LpPool", lpPooled, kThreeAxes},
      {"MaxPool", maxPooled, kThreeAxes},
      {"MaxUnpool", maxUnpooled, kThreeAxes},
      {"GlobalAveragePool", [](const Node& n) { return mean(n.input(0), spatialAxes(n.input(0)), true); }},
      {"GlobalLpPool",
       [](const Node& n) {
         return vectorNorm(n.input(0), static_cast<double>(n.integer("p", 2)), spatialAxes(n.input(0)), true);
       }},
      {"GlobalMaxPool", [](const Node& n) { return amax(n.input(0), spatialAxes(n.input(0)), true); }},
      {"LRN", responseNormalized},
  };
}

}  // namespace lz::onnx_reader
