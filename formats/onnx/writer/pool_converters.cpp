// Pooling as ONNX nodes.
#include <algorithm>

#include "core/shape_math.hpp"
#include "core/window.hpp"
#include "express/apply.hpp"
#include "formats/onnx/writer/graph_builder.hpp"
#include "lazulite/ops/elementwise.hpp"
#include "lazulite/ops/indexing.hpp"
#include "lazulite/ops/movement.hpp"
#include "lazulite/ops/ordering.hpp"
#include "lazulite/ops/reduction.hpp"
#include "lazulite/ops/reshape.hpp"

namespace lz::onnx_writer {
namespace {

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

}  // namespace

Converters poolConverters() {
  return {
      {Op::MaxPool, convertMaxPool},
      {Op::AveragePool, convertAveragePool},
  };
}

}  // namespace lz::onnx_writer
