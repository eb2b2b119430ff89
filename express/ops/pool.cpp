// Max and average pooling, with sliding or adaptive windows, and their gradients.
#include "lazulite/ops/pool.hpp"

#include <algorithm>

#include "core/message.hpp"
#include "core/window.hpp"
#include "express/ops/network.hpp"
#include "lazulite/ops/elementwise.hpp"
#include "lazulite/ops/indexing.hpp"
#include "lazulite/ops/reduction.hpp"
#include "lazulite/ops/reshape.hpp"

namespace lz {
namespace {

template <typename Options>
Attributes attributesOf(const Ints& kernel, const Options& options) {
  try {
    std::vector<Attribute> list = windowAttributes(
        kernel.size(), options.stride.empty() ? kernel : options.stride, options.padding, options.dilation);
    list.emplace_back("kernel", kernel);
    list.emplace_back("ceil_mode", options.ceilMode);
    if constexpr (std::is_same_v<Options, AveragePoolOptions>) {
      list.emplace_back("count_include_pad", options.countIncludePad);
      if (options.divisor != 0) list.emplace_back("divisor", options.divisor);
    }
    return Attributes(std::move(list));
  } catch (const Error&) {
    rethrowWithContext("pool: ");
  }
}

MaxPoolResult pool(Op op, const VARP& x, size_t axes, const Attributes& attributes,
                   bool withIndices = false) {
  const DType dtype = x.dtype();
  const DType wide = op == Op::MaxPool ? exactFloat(dtype) : widened(dtype);
  const bool unbatched = x.rank() == static_cast<int>(axes) + 1;
  const VARPS outputs = applyAll(op, {cast(unbatched ? unsqueeze(x, {0}) : x, wide)}, attributes);
  const auto restore = [&](const VARP& y, DType to) { return cast(unbatched ? squeeze(y, {0}) : y, to); };
  return {restore(outputs[0], dtype), withIndices ? restore(outputs[1], DType::Int64) : VARP()};
}

Gradients maxPoolGradient(const Expr& node, const VARP& dy) {
  return {apply(Op::MaxPoolGradient, {dy, node.output(1)},
                node.attributes().with({"input_shape", node.input(0).shape()}))};
}

Gradients maxPoolGradientGradient(const Expr& node, const VARP& dx) {
  const VARP positions = node.input(1);
  // A window that lies wholly in the padding has the position -1.
  return {
      where(positions >= 0, reshape(gather(flatten(dx, 2), 2, flatten(positions, 2)), positions.shape()), 0)};
}

Gradients averagePoolGradient(const Expr& node, const VARP& dy) {
  return {
      apply(Op::AveragePoolGradient, {dy}, node.attributes().with({"input_shape", node.input(0).shape()}))};
}

Gradients averagePoolGradientGradient(const Expr& node, const VARP& dx) {
  return {apply(Op::AveragePool, {dx}, node.attributes())};
}

}  // namespace

VARP maxPool(const VARP& x, const Ints& kernel, const MaxPoolOptions& options) {
  return pool(Op::MaxPool, x, kernel.size(), attributesOf(kernel, options)).values;
}

MaxPoolResult maxPoolWithIndices(const VARP& x, const Ints& kernel, const MaxPoolOptions& options) {
  return pool(Op::MaxPool, x, kernel.size(), attributesOf(kernel, options), true);
}

VARP averagePool(const VARP& x, const Ints& kernel, const AveragePoolOptions& options) {
  return pool(Op::AveragePool, x, kernel.size(), attributesOf(kernel, options)).values;
}

VARP adaptiveAveragePool(const VARP& x, const Ints& size) {
  const int64_t leading = x.rank() - std::ssize(size);
  const bool global = !size.empty() && std::ranges::all_of(size, [](int64_t each) { return each == 1; });
  if (global && (leading == 1 || leading == 2)) {
    // A reduction fuses with its neighbours.
    Ints axes;
    for (int64_t axis = leading; axis < x.rank(); ++axis) axes.push_back(axis);
    return mean(x, axes, true);
  }
  return pool(Op::AveragePool, x, size.size(), {{"size", size}}).values;
}

VARP adaptiveMaxPool(const VARP& x, const Ints& size) {
  return pool(Op::MaxPool, x, size.size(), {{"size", size}}).values;
}

MaxPoolResult adaptiveMaxPoolWithIndices(const VARP& x, const Ints& size) {
  return pool(Op::MaxPool, x, size.size(), {{"size", size}}, true);
}

RuleRows poolRules() {
  return {
      {Op::MaxPool, maxPoolGradient},
      {Op::MaxPoolGradient, maxPoolGradientGradient},
      {Op::AveragePool, averagePoolGradient},
      {Op::AveragePoolGradient, averagePoolGradientGradient},
  };
}

}  // namespace lz
