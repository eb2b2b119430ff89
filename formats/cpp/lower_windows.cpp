// Pooling and resizing.
#include "core/ops/array_rows.hpp"
#include "core/resize_filter.hpp"
#include "core/shape_math.hpp"
#include "core/window.hpp"
#include "formats/cpp/steps.hpp"

namespace lz::cpp {

std::string windowText(const Attributes& attributes, const Shape& sources, const Shape& targets,
                       bool transposed) {
  const Window window(attributes, attributes.has("size") ? Ints() : attributes.ints("kernel"), sources,
                      targets);
  Texts axes;
  for (const WindowAxis& axis : window.axes) {
    axes.push_back(braced(axis.input, axis.output, axis.adaptive ? 0 : axis.kernel, axis.stride,
                          axis.dilation, axis.before, axis.after));
  }
  return braced(window.images, braced(joined(axes)), truth(transposed));
}

void lowerPool(Lowering& lowering) {
  lowering.requireFloat32();
  const Attributes& attributes = lowering.attributes;
  const Op op = lowering.op;
  const Shape& from = lowering.inputs[0].shape;
  const Shape& to = lowering.outputs[0].shape;
  const bool isForward = op == Op::MaxPool || op == Op::AveragePool;
  const std::string window = isForward ? windowText(attributes, from, to) : windowText(attributes, to, from);
  const std::string channels = message(to.back());
  if (op == Op::AveragePool || op == Op::AveragePoolGradient) {
    const std::string pool =
        braced(window, channels, attributes.has("divisor") ? attributes.integer("divisor") : 0,
               truth(attributes.flag("count_include_pad")));
    return lowering.call(
        "average_pool", isForward ? "poolAverages" : "spreadAverages",
        {lowering.declarations.constant("Averaging", pool), lowering.input(0), lowering.output()});
  }
  const std::string name = lowering.declarations.constant("Window", window);
  if (!isForward)
    return lowering.call("max_pool", "routeToMaxima",
                         {name, channels, lowering.input(0), lowering.input(1), lowering.output()});
  lowering.call("max_pool", "poolMaxima", {name, channels, lowering.input(0), lowering.output()});
  if (lowering.isUsed(1))
    lowering.call("max_pool", "locateMaxima",
                  {name, channels, lowering.input(0), lowering.output(0), lowering.output(1)});
}

void lowerResize(Lowering& lowering) {
  lowering.requireFloat32();
  const Type& result = lowering.outputs[0];
  const int axis = axisOf(lowering.attributes, result);
  const int64_t sources = lowering.inputs[0].shape[axis];
  const int64_t targets = result.shape[axis];
  const ResizeFilter filter = lowering.op == Op::Resize
                                  ? resizeFilter(lowering.attributes, sources, targets)
                                  : resizeFilter(lowering.attributes, targets, sources).transposed(targets);
  Ints positions;
  std::vector<float> weights;
  for (const ResizeFilter::Entry& entry : filter.entries) {
    positions.push_back(entry.source);
    weights.push_back(static_cast<float>(entry.weight));
  }
  const auto stored = [&](const auto& values) {
    return lowering.stored(Tensor::from(values, {std::ssize(values)}));
  };
  const std::string sizes = braced(productOf(result.shape, 0, axis), sources, targets,
                                   productOf(result.shape, axis + 1, result.rank()));
  lowering.call("resize", "resize",
                {lowering.declarations.constant("Resizing", sizes), stored(filter.starts), stored(positions),
                 stored(weights), lowering.input(0), lowering.output()});
}

}  // namespace lz::cpp
