// Contractions, normalisations, pooling, resampling, attention, recurrences and losses as ONNX nodes.
#include <algorithm>
#include <cmath>
#include <limits>

#include "core/einsum.hpp"
#include "core/recurrence.hpp"
#include "core/shape_math.hpp"
#include "core/window.hpp"
#include "express/apply.hpp"
#include "formats/onnx/writer/network_fusions.hpp"
#include "lazulite/ops/activation.hpp"
#include "lazulite/ops/creation.hpp"
#include "lazulite/ops/elementwise.hpp"
#include "lazulite/ops/indexing.hpp"
#include "lazulite/ops/linalg.hpp"
#include "lazulite/ops/losses.hpp"
#include "lazulite/ops/movement.hpp"
#include "lazulite/ops/ordering.hpp"
#include "lazulite/ops/random.hpp"
#include "lazulite/ops/reduction.hpp"
#include "lazulite/ops/resample.hpp"
#include "lazulite/ops/reshape.hpp"

namespace lz::onnx_writer {
namespace {

Ints axesFrom(int64_t first, int rank) {
  Ints axes = allAxes(rank);
  axes.erase(axes.begin(), axes.begin() + first);
  return axes;
}

VARP widened(const VARP& x) { return cast(x, promote(x.dtype(), DType::Float32)); }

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
    VARP x = widened(in[0]);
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
  const VARP x = widened(in[0]);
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

/// Axis by axis from the last, so that the first of equal maxima wins. Each window is looked up at the length
/// of the longest, by repeating its last element.
VARPS poolByLookup(const Step& n, const VARPS& in) {
  VARP x = in[0];
  const VARP pixels = flatten(x, 2);
  VARP positions = expandTo(reshapeTo(countTo(sizeOf(pixels, 2)), slice(shapeOf(x), 0, 2)), shapeOf(x));
  for (int64_t axis = x.rank() - 1; axis >= 2; --axis) {
    if (n.attributes.ints("size")[axis - 2] == -1) continue;
    const VARP count = slice(n.variableOf("size", in), 0, axis - 2, axis - 1);
    const VARP size = sizeOf(x, axis);
    const VARP window = unsqueeze(countTo(count), {1});
    const VARP start = truncDivide(window * size, count);
    const VARP end = truncDivide((window + 1) * size + count - 1, count);
    const VARP wanted = start + countTo(amax(end - start));
    const VARP windows = take(x, minimum(wanted, end - 1), axis);
    if (n.op == Op::MaxPool) {
      const ValuesAndIndices best = maxAlong(windows, axis + 1, true);
      positions = squeeze(gather(take(positions, minimum(wanted, end - 1), axis), axis + 1, best.indices),
                          {axis + 1});
      x = squeeze(best.values, {axis + 1});
    } else {
      const Ints later = axesFrom(2, static_cast<int>(x.rank() + 1 - axis));
      x = sum(
          where(unsqueeze(wanted < end, later), windows / unsqueeze(cast(end - start, x.dtype()), later), 0),
          {axis + 1});
    }
  }
  return n.op == Op::MaxPool ? VARPS{x, cast(positions, n.results[1].dtype)} : VARPS{x};
}

Wires convertAdaptivePool(const Step& n) {
  Ints kernel;
  for (int axis = 2; axis < n.type(0).rank(); ++axis) {
    const int64_t before = n.type(0).shape[axis];
    const int64_t after = n.results[0].shape[axis];
    if (before == kFree || after < 1 || before % after != 0)
      return n.lower([&](const VARPS& in) { return poolByLookup(n, in); });
    kernel.push_back(before / after);
  }
  const Attributes window =
      Attributes(windowAttributes(kernel.size(), kernel, {0}, {1})).with({"kernel", kernel});
  return n.lower([&](const VARPS& in) { return applyAll(n.op, {in[0]}, window); });
}

/// How "ceil_mode" may change the number of windows.
struct CeilMode {
  explicit CeilMode(const Step& n) {
    if (!n.attributes.flag("ceil_mode")) return;
    size_t i = 2;
    for (const WindowAxis& axis : windowAxes(n.attributes, n.attributes.ints("kernel"))) {
      const int64_t size = n.type(0).shape[i];
      const int64_t room = size + axis.before + axis.after - axis.extent();
      const int64_t count = n.results[0].shape[i++];
      addsWindow |= size == kFree || room < 0 || room / axis.stride + 1 != count;
      skipsWindow |= size == kFree ? axis.after + axis.stride > axis.extent()
                                   : ceilDivide(room, axis.stride) + 1 != count;
    }
  }

  bool addsWindow = false;
  /// One that would start in the padding, which ONNX counts before opset 22.
  bool skipsWindow = false;
};

Settings poolSettings(const Step& n) {
  const CeilMode ceilMode(n);
  if (ceilMode.addsWindow && ceilMode.skipsWindow) n.builder.needOpset(22);
  // Before opset 19, ONNX Runtime counts what lies past the padding too.
  if (ceilMode.addsWindow && n.attributes.flag("count_include_pad")) n.builder.needOpset(19);
  Settings settings = {{"kernel_shape", n.attributes.ints("kernel")},
                       {"strides", n.attributes.ints("stride")},
                       {"pads", n.attributes.ints("padding")},
                       {"ceil_mode", ceilMode.addsWindow}};
  const Ints& dilation = n.attributes.ints("dilation");
  if (dilation != Ints(dilation.size(), 1)) {
    if (n.op == Op::AveragePool) n.builder.needOpset(19);
    settings.emplace_back("dilations", dilation);
  }
  return settings;
}

bool hasFixedWindow(const Step& n) {
  return n.isKnown("kernel") && n.isKnown("stride") && n.isKnown("padding");
}

Wires convertMaxPool(const Step& n) {
  if (n.attributes.has("size")) return convertAdaptivePool(n);
  if (!hasFixedWindow(n)) return n.refuse("with a window that depends on a free size");
  Wires wires = n.builder.addWithOutputs("MaxPool", {n.input(0)}, n.uses[1] > 0 ? 2 : 1, poolSettings(n));
  if (wires.size() == 1) return wires;
  // ONNX's positions also count the images and the channels.
  const Wire pixels = n.compute([](const VARPS& in) { return sizeOf(flatten(in[0], 2), 2); });
  return {wires[0], n.builder.cast(n.add("Mod", {wires[1], pixels}), DType::Int64, n.results[1].dtype)};
}

/// With the padding made explicit, every window has the kernel's size.
VARP averageWithDivisor(const Step& n, const VARP& x) {
  const Ints& kernel = n.attributes.ints("kernel");
  Ints before;
  Ints after;
  for (WindowAxis axis : windowAxes(n.attributes, kernel)) {
    const size_t i = 2 + before.size();
    axis.output = n.results[0].shape[i];
    before.push_back(axis.before);
    after.push_back(axis.after + (CeilMode(n).addsWindow
                                      ? std::max<int64_t>(axis.coveredInput() - n.type(0).shape[i], 0)
                                      : 0));
  }
  const Attributes window(
      windowAttributes(kernel.size(), n.attributes.ints("stride"), {0}, n.attributes.ints("dilation")));
  const double factor =
      static_cast<double>(elementCount(kernel)) / static_cast<double>(n.attributes.integer("divisor"));
  return apply(Op::AveragePool, {pad(x, before, after)}, window.with({"kernel", kernel})) * factor;
}

Wires convertAveragePool(const Step& n) {
  if (n.attributes.has("size")) return convertAdaptivePool(n);
  if (!hasFixedWindow(n)) return n.refuse("with a window that depends on a free size");
  if (n.attributes.has("divisor")) {
    if (CeilMode(n).addsWindow && productOf(n.type(0).shape, 2, n.type(0).rank()) == kFree) {
      return n.refuse("with a divisor and ceil mode over free sizes");
    }
    return {n.compute([&](const VARPS& in) { return averageWithDivisor(n, in[0]); })};
  }
  Settings settings = poolSettings(n);
  settings.emplace_back("count_include_pad", n.attributes.flag("count_include_pad"));
  return {n.add("AveragePool", {n.input(0)}, settings)};
}

bool resizesAlike(const Step& a, const Step& b) {
  const auto isSame = [&](const Attribute& each) {
    const AttributeValue* other = b.attributes.find(each.name);
    return other != nullptr &&
           (each.name == "axis" || each.name == "size" || each.name == "scale" || *other == each.value);
  };
  return std::all_of(a.attributes.all().begin(), a.attributes.all().end(), isSame);
}

/// PyTorch's "nearest-exact". Its positions are often ties, which a runtime's float32 would break either way.
VARP nearestCentres(const Step& n, const VARPS& in) {
  const VARP count = n.variableOf("size", in);
  return take(in[0], truncDivide((countTo(count) * 2 + 1) * sizeOf(in[0], n.axis()), count * 2), n.axis());
}

/// In float32. One that is not exact there is rounded up, so that 10 times 0.7 stays 7.
VARP scaleOf(const Step& n, const VARPS& in) {
  if (!n.isKnown("scale")) return cast(n.variableOf("scale", in), DType::Float32);
  const double exact = n.attributes.real("scale");
  const auto scale = static_cast<float>(exact);
  return scalar(scale < exact ? std::nextafter(scale, std::numeric_limits<float>::max()) : scale);
}

/// We resize one axis at a time, and ONNX all in one node.
Wires convertResize(const Step& n) {
  const auto is = [&](std::string_view name, auto choice) {
    return n.attributes.integer(name) == static_cast<int64_t>(choice);
  };
  if (n.attributes.has("size") && is("mode", Interpolation::Nearest) &&
      is("coordinates", Coordinates::HalfPixel) && is("rounding", Rounding::HalfUp)) {
    return {n.compute([&](const VARPS& in) { return nearestCentres(n, in); })};
  }
  const int rank = n.type(0).rank();
  std::vector<const Step*> byAxis(rank);
  const Step* first = &n;
  for (const Step* step = &n; step && resizesAlike(n, *step) && !byAxis[step->axis()];
       step = step->feeder(0, Op::Resize)) {
    first = byAxis[step->axis()] = step;
  }
  const bool byScale = n.attributes.has("scale");
  if (byScale && n.attributes.has("size")) return n.refuse("that keeps the aspect ratio");
  Values amounts;
  for (int axis = 0; axis < rank; ++axis) {
    const Step& step = byAxis[axis] ? *byAxis[axis] : *first;
    amounts.push_back(n.builder.lower(step.operands, [&](const VARPS& in) {
      if (byAxis[axis] == nullptr)
        return VARPS{byScale ? constant(std::vector{1.0F}, {1}) : sizeOf(in[0], axis)};
      return VARPS{reshape(byScale ? scaleOf(step, in) : step.variableOf("size", in), {1})};
    })[0]);
  }
  const Wire all = n.builder.lower(amounts, [](const VARPS& in) { return VARPS{concat(in)}; })[0].wire;
  const Wires inputs = {first->input(0), {}, byScale ? all : Wire(), byScale ? Wire() : all};

  constexpr const char* kModes[] = {"nearest", "linear", "cubic"};
  constexpr const char* kCoordinates[] = {"half_pixel", "pytorch_half_pixel", "half_pixel_symmetric",
                                          "align_corners", "asymmetric"};
  constexpr const char* kRoundings[] = {"round_prefer_ceil", "round_prefer_floor", "floor", "ceil"};
  const Attributes& options = n.attributes;
  const int64_t mode = options.integer("mode");
  if (is("coordinates", Coordinates::HalfPixelSymmetric)) n.builder.needOpset(19);
  const bool antialias = options.flag("antialias") && !is("mode", Interpolation::Nearest);
  const bool hasOuterTaps = antialias || is("mode", Interpolation::Cubic);
  return {n.add("Resize", inputs,
                {{"mode", kModes[mode]},
                 {"coordinate_transformation_mode", kCoordinates[options.integer("coordinates")]},
                 {"nearest_mode", kRoundings[options.integer("rounding")]},
                 {"antialias", antialias},
                 {"exclude_outside", hasOuterTaps && options.flag("exclude_outside")},
                 {"cubic_coeff_a", options.real("cubic_coefficient")}})};
}

/// As ONNX wants it: at least two spatial axes, and as many in the grid.
VARP sampleWithEqualRanks(const VARPS& in, const Attributes& attributes) {
  const VARP x = in[0].rank() == 3 ? unsqueeze(in[0], {2}) : in[0];
  VARP points = in[1].rank() == 2 ? unsqueeze(in[1], {1}) : flatten(in[1], 1, -2);
  if (in[0].rank() == 3) points = pad(points, {0}, {1});
  const VARP samples = apply(Op::GridSample, {x, unsqueeze(points, axesFrom(2, x.rank() - 1))}, attributes);
  return reshapeTo(samples, concat({slice(shapeOf(samples), 0, 0, 2), slice(shapeOf(in[1]), 0, 1, -1)}));
}

Wires convertGridSample(const Step& n) {
  const int rank = n.type(0).rank();
  if (rank == 3 || n.type(1).rank() != rank)
    return {n.compute([&](const VARPS& in) { return sampleWithEqualRanks(in, n.attributes); })};
  if (rank != 4 || n.type(0).dtype == DType::Float64) n.builder.needOpset(20);
  constexpr const char* kOldModes[] = {"nearest", "bilinear", "bicubic"};
  constexpr const char* kModes[] = {"nearest", "linear", "cubic"};
  constexpr const char* kPaddings[] = {"zeros", "border", "reflection"};
  return {n.add("GridSample", {n.input(0), n.input(1)},
                {{"mode", (n.builder.opset() < 20 ? kOldModes : kModes)[n.attributes.integer("mode")]},
                 {"padding_mode", kPaddings[n.attributes.integer("padding")]},
                 {"align_corners", n.attributes.flag("align_corners")}})};
}

/// Keys or values with each head repeated for the query heads that it serves.
VARP forEachQueryHead(const VARP& x, const VARP& query) {
  if (x.rank() < 3 || query.rank() < 3) return x;
  const int64_t heads = declaredType(x).shape.end()[-3];
  if (heads == 1 || (heads != kFree && heads == declaredType(query).shape.end()[-3])) return x;
  const VARP times = maximum(truncDivide(sizeOf(query, -3), sizeOf(x, -3)), 1);
  return flatten(expandTo(unsqueeze(x, {-3}), concat({times, constant(Ints{1, 1}, {2})})), -4, -3);
}

VARP attendWithSoftmax(const VARPS& in, const Attributes& attributes) {
  constexpr double kNever = -std::numeric_limits<double>::infinity();
  const VARP& query = in[0];
  const DType dtype = query.dtype();
  VARP bias = in.size() > 3 ? in[3] : VARP();
  if (bias && bias.dtype() == DType::Bool) bias = where(bias, scalar(0, dtype), kNever);
  if (attributes.flag("causal")) {
    const VARP isEarlier = countTo(sizeOf(in[1], -2)) <= unsqueeze(countTo(sizeOf(query, -2)), {1});
    bias = where(isEarlier, bias ? bias : scalar(0, dtype), kNever);
  }
  // A query that sees no key is found from the mask, which is much smaller than the scores.
  const VARP isBlind = in.size() > 3 ? equal(amax(bias, {-1}, true), kNever) : VARP();
  if (isBlind) bias = where(isBlind, 0, bias);

  const int64_t size = declaredType(query).shape.back();
  const VARP scale = attributes.has("scale") ? scalar(attributes.real("scale"), dtype)
                     : size > 0              ? scalar(1 / std::sqrt(size), dtype)
                                             : rsqrt(cast(maximum(sizeOf(query, -1), 1), dtype));
  const VARP scores = matmul(query, transpose(forEachQueryHead(in[1], query))) * scale;
  const VARP weights = dropout(softmax(bias ? scores + bias : scores), attributes.real("dropout"),
                               attributes.flag("training"));
  const VARP mixed = matmul(weights, forEachQueryHead(in[2], query));
  return isBlind ? where(isBlind, 0, mixed) : mixed;
}

Wires convertAttention(const Step& n) {
  return {n.compute([&](const VARPS& in) { return attendWithSoftmax(in, n.attributes); })};
}

Wires convertRotary(const Step& n) {
  if (n.type(0).shape.back() != kFree && n.type(1).shape.back() != kFree) return n.decompose();
  return {n.compute([&](const VARPS& in) {
    const bool interleaved = n.attributes.flag("interleaved");
    const VARP count = sizeOf(in[1], -1);
    const auto part = [&](const VARP& start, const VARP& stop, int64_t step) {
      return sliceBy(in[0], start, stop, {-1}, {step});
    };
    const VARP first = interleaved ? part(count * 0, count * 2, 2) : part(count * 0, count, 1);
    const VARP second = interleaved ? part(count * 0 + 1, count * 2, 2) : part(count, count * 2, 1);
    const VARP pairs =
        stack({first * in[1] - second * in[2], second * in[1] + first * in[2]}, interleaved ? -1 : -2);
    return concat({flatten(pairs, -2), part(count * 2, sizeOf(in[0], -1), 1)}, -1);
  })};
}

/// Our op takes the input's share of the gates. ONNX's node takes the input with its weight and bias, which
/// are found in the steps before; failing that, the weight is the identity.
struct InputLayer {
  explicit InputLayer(const Step& n) : x(n.operands[0]) {
    const Step* sum = n.feeder(0, Op::Add);
    const Step* product = (sum ? sum : &n)->feeder(0, Op::MatMul);
    if (product == nullptr || product->type(1).rank() != 2 || product->attributes.flag("transpose_a") ||
        !product->attributes.flag("transpose_b") ||
        (sum && sum->type(1).shape != Shape{n.type(1).shape[0]})) {
      return;
    }
    x = product->operands[0];
    weight = product->operands[1];
    if (sum) bias = sum->operands[1];
  }

  Carried x;
  Carried weight;
  Carried bias;
};

Wires convertRecurrent(const Step& n) {
  if (!isFixed(n.type(1).shape)) return n.refuse("with a free hidden size");
  GraphBuilder& builder = n.builder;
  const Recurrence recurrence(n.attributes);
  const bool isLstm = recurrence.cell == RecurrentCell::Lstm;
  const bool isGru = recurrence.cell == RecurrentCell::Gru;
  const DType dtype = n.type(0).dtype;
  const int64_t rows = n.type(1).shape[0];
  const int64_t hidden = n.type(1).shape[1];
  Values given(Recurrence::kLengths + 1);
  for (size_t i = 0, next = 2; i < std::size(Recurrence::kOptional); ++i) {
    if (n.attributes.flag(Recurrence::kOptional[i])) given[Recurrence::kBias + i] = n.operands[next++];
  }

  // ONNX orders an LSTM's gates input, output, forget, cell, and a GRU's update, reset, new.
  Ints order;
  for (const int64_t gate : isLstm ? Ints{0, 3, 1, 2} : isGru ? Ints{1, 0, 2} : Ints{0}) {
    for (int64_t row = 0; row < hidden; ++row) order.push_back(gate * hidden + row);
  }
  const Wire gateOrder = builder.integers(order);
  const auto oneDirection = [&](Wire wire) {
    return wire ? n.add("Unsqueeze", {wire, builder.integers({0})}) : wire;
  };
  const auto reordered = [&](Wire wire) { return oneDirection(n.add("Gather", {wire, gateOrder})); };
  const auto biasOf = [&](Wire wire) {
    return wire ? reordered(wire) : builder.constant(Tensor::zeros({dtype, {1, rows}})).wire;
  };
  const InputLayer layer(n);
  const Wire weight =
      layer.weight.wire ? layer.weight.wire : n.compute([&](const VARPS&) { return eye(rows, rows, dtype); });
  const Wire lengths = given[Recurrence::kLengths].wire;
  const Wires inputs = {
      layer.x.wire,
      reordered(weight),
      reordered(n.input(1)),
      n.add("Concat", {biasOf(layer.bias.wire), biasOf(given[Recurrence::kBias].wire)}, {{"axis", 1}}),
      lengths ? builder.cast(lengths, DType::Int64, DType::Int32) : Wire(),
      oneDirection(given[Recurrence::kHidden].wire),
      isLstm ? oneDirection(given[Recurrence::kCell].wire) : Wire()};
  Settings settings = {{"hidden_size", hidden}, {"direction", recurrence.reverse ? "reverse" : "forward"}};
  if (isGru) settings.emplace_back("linear_before_reset", 1);
  if (recurrence.cell == RecurrentCell::Relu)
    settings.emplace_back("activations", std::vector<std::string>{"Relu"});
  Wires wires = builder.addWithOutputs(isLstm  ? "LSTM"
                                       : isGru ? "GRU"
                                               : "RNN",
                                       inputs, isLstm ? 3 : 2, settings);
  for (size_t i = 0; i < wires.size(); ++i)
    wires[i] = n.add("Squeeze", {wires[i], builder.integers({i == 0 ? 1 : 0})});
  return wires;
}

VARP crossEntropyOf(const VARPS& in, const Attributes& attributes) {
  const VARP scores = widened(in[0]);
  const int64_t axis = scores.rank() == 1 ? 0 : 1;
  const VARP weight = in.size() > 2 ? widened(in[2]) : VARP();
  VARP terms = -(attributes.flag("normalized") ? scores : logSoftmax(scores, axis));
  if (weight) terms = terms * unsqueeze(weight, axesFrom(1, static_cast<int>(scores.rank() - axis)));

  const bool hasLabels = !isFloating(in[1].dtype());
  const VARP counts = hasLabels ? notEqual(in[1], attributes.integer("ignore")) : VARP();
  const VARP labels = hasLabels ? where(counts, in[1], 0) : VARP();
  VARP losses = hasLabels ? squeeze(gather(terms, axis, unsqueeze(labels, {axis})), {axis})
                          : sum(terms * in[1], {axis});
  if (const double smoothing = attributes.real("smoothing"); smoothing > 0) {
    losses = losses * (1 - smoothing) + mean(terms, {axis}) * smoothing;
  }
  if (hasLabels) losses = where(counts, losses, 0);
  const auto reduction = static_cast<Reduction>(attributes.integer("reduction"));
  if (reduction == Reduction::None) return losses;
  if (reduction == Reduction::Sum) return sum(losses);
  if (!hasLabels) return mean(losses);
  return sum(losses) / sum(weight ? where(counts, take(weight, labels), 0) : cast(counts, scores.dtype()));
}

Wires convertCrossEntropy(const Step& n) {
  return {n.compute([&](const VARPS& in) { return cast(crossEntropyOf(in, n.attributes), in[0].dtype()); })};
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

Converters networkConverters() {
  return {
      {Op::MatMul, convertMatMul},
      {Op::Conv, convertConv},
      {Op::ConvInputGradient, convertConv},
      {Op::Einsum, convertEinsum},
      {Op::BatchNorm, convertBatchNorm, Dtypes::Common},
      {Op::Standardize, convertStandardize},
      {Op::GroupNorm, convertGroupNorm},
      {Op::MaxPool, convertMaxPool},
      {Op::AveragePool, convertAveragePool},
      {Op::Resize, convertResize},
      {Op::GridSample, convertGridSample},
      {Op::Attention, convertAttention},
      {Op::Rotary, convertRotary},
      {Op::Recurrent, convertRecurrent},
      {Op::CrossEntropy, convertCrossEntropy},
  };
}

}  // namespace lz::onnx_writer
