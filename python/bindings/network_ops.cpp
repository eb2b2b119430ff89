// Contractions, pooling, resampling, attention and recurrences.
#include <variant>

#include "lazulite/error.hpp"
#include "lazulite/ops/attention.hpp"
#include "lazulite/ops/conv.hpp"
#include "lazulite/ops/linalg.hpp"
#include "lazulite/ops/pool.hpp"
#include "lazulite/ops/recurrent.hpp"
#include "lazulite/ops/resample.hpp"
#include "package.hpp"

namespace lz::python {
namespace {

using List = const IntList&;

void requireRank(Variable x, int rank, Text function, const char* role) {
  if (x.rank() == rank) return;
  throw ShapeError(function + ": " + role + " must have " + std::to_string(rank) + " axes, but has shape " +
                   toString(x.shape()));
}

Ints forEachAxis(const Ints& values, size_t axes, Text function) {
  if (values.size() == axes) return values;
  if (values.size() != 1) {
    throw ShapeError(function + ": expected one size or " + std::to_string(axes) + ", but got " +
                     std::to_string(values.size()));
  }
  Ints repeated(axes, values[0]);
  return repeated;
}

void bindProducts(Package& package) {
  py::module_& top = package.top;
  top.def("matmul", matmul, "input"_a, "other"_a, "The matrix product, by NumPy's rules.");
  for (const auto& [name, left, right] :
       {std::tuple{"mm", 2, 2}, {"bmm", 3, 3}, {"mv", 2, 1}, {"dot", 1, 1}}) {
    top.def(
        name,
        [name, left, right](Variable a, Variable b) {
          requireRank(a, left, name, "the left operand");
          requireRank(b, right, name, "the right operand");
          return matmul(a, b);
        },
        "input"_a, "other"_a, "`matmul` for operands of fixed ranks.");
  }
  top.def(
      "outer", [](Variable a, Variable b) { return einsum("i,j", {a, b}); }, "input"_a, "vec2"_a,
      "Each element of one vector times each of the other.");
  package.addMethods({"matmul", "mm", "bmm", "mv", "dot", "outer"});
  top.def(
      "einsum",
      [](Text equation, const py::args& operands) {
        const bool listed = operands.size() == 1 &&
                            (py::isinstance<py::list>(operands[0]) || py::isinstance<py::tuple>(operands[0]));
        return einsum(equation,
                      (listed ? py::object(operands[0]) : py::object(operands)).cast<VariableList>());
      },
      "equation"_a, "Einstein summation, such as `einsum('bij,bjk->bik', a, b)`.");
  package.functional.def(
      "linear", [](Variable x, Variable weight, Optional bias) { return linear(x, weight, bias); }, "input"_a,
      "weight"_a, "bias"_a = py::none(), "input @ weight.T + bias.");
}

Ints convPadding(const std::variant<std::string, IntList>& padding, Variable weight, List stride,
                 List dilation) {
  if (const IntList* amounts = std::get_if<IntList>(&padding)) return *amounts;
  if (!choose<bool>("padding", std::get<std::string>(padding), {{"valid", false}, {"same", true}}))
    return {0};
  if (stride != Ints(stride.size(), 1)) throw Error("padding='same' needs a stride of 1");
  const Shape shape = weight.shape();
  return samePadding({shape.begin() + 2, shape.end()}, dilation);
}

void bindConvolutions(py::module_& functional, int axes, Text suffix) {
  const std::string plain = "conv" + suffix;
  functional.def(
      plain.c_str(),
      [=](Variable x, Variable weight, Optional bias, List stride,
          const std::variant<std::string, IntList>& padding, List dilation, int64_t groups) {
        requireRank(weight, axes + 2, plain, "the weight");
        return conv(x, weight, bias,
                    {stride, convPadding(padding, weight, stride, dilation), dilation, groups});
      },
      "input"_a, "weight"_a, "bias"_a = py::none(), "stride"_a = 1, "padding"_a = 0, "dilation"_a = 1,
      "groups"_a = 1, "A convolution with `weight` [out, in / groups, kernel...].");
  const std::string transposed = "conv_transpose" + suffix;
  functional.def(
      transposed.c_str(),
      [=](Variable x, Variable weight, Optional bias, List stride, List padding, List extra, int64_t groups,
          List dilation) {
        requireRank(weight, axes + 2, transposed, "the weight");
        return convTranspose(x, weight, bias, {stride, padding, extra, dilation, groups});
      },
      "input"_a, "weight"_a, "bias"_a = py::none(), "stride"_a = 1, "padding"_a = 0, "output_padding"_a = 0,
      "groups"_a = 1, "dilation"_a = 1,
      "A transposed convolution with `weight` [in, out / groups, kernel...].");
}

using Pooled = std::variant<VARP, std::pair<VARP, VARP>>;
using OutputSize = const std::variant<int64_t, std::vector<std::optional<int64_t>>>&;

Pooled paired(const MaxPoolResult& result) { return std::pair{result.values, result.indices}; }

Ints adaptiveSize(OutputSize given, int axes, Text function) {
  if (given.index() == 0) return forEachAxis({std::get<0>(given)}, axes, function);
  Ints sizes;
  for (const std::optional<int64_t> size : std::get<1>(given)) sizes.push_back(size.value_or(-1));
  return forEachAxis(sizes, axes, function);
}

void bindPools(py::module_& functional, int axes, Text suffix) {
  std::string name = "max_pool" + suffix;
  functional.def(
      name.c_str(),
      [=](Variable x, List kernel, List stride, List padding, List dilation, bool ceilMode,
          bool indices) -> Pooled {
        const Ints sizes = forEachAxis(kernel, axes, name);
        const MaxPoolOptions options{stride, padding, dilation, ceilMode};
        return indices ? paired(maxPoolWithIndices(x, sizes, options)) : maxPool(x, sizes, options);
      },
      "input"_a, "kernel_size"_a, "stride"_a = py::none(), "padding"_a = 0, "dilation"_a = 1,
      "ceil_mode"_a = false, "return_indices"_a = false, "The largest element of each window.");
  name = "avg_pool" + suffix;
  functional.def(
      name.c_str(),
      [=](Variable x, List kernel, List stride, List padding, bool ceilMode, bool countPadding,
          std::optional<int64_t> divisor) {
        if (divisor == 0) throw Error(name + ": divisor_override must not be 0");
        return averagePool(x, forEachAxis(kernel, axes, name),
                           {stride, padding, {1}, ceilMode, countPadding, divisor.value_or(0)});
      },
      "input"_a, "kernel_size"_a, "stride"_a = py::none(), "padding"_a = 0, "ceil_mode"_a = false,
      "count_include_pad"_a = true, "divisor_override"_a = py::none(), "The mean of each window.");
  name = "adaptive_max_pool" + suffix;
  functional.def(
      name.c_str(),
      [=](Variable x, OutputSize size, bool indices) -> Pooled {
        const Ints sizes = adaptiveSize(size, axes, name);
        return indices ? paired(adaptiveMaxPoolWithIndices(x, sizes)) : adaptiveMaxPool(x, sizes);
      },
      "input"_a, "output_size"_a, "return_indices"_a = false, "Max pooling to a given size.");
  name = "adaptive_avg_pool" + suffix;
  functional.def(
      name.c_str(),
      [=](Variable x, OutputSize size) { return adaptiveAveragePool(x, adaptiveSize(size, axes, name)); },
      "input"_a, "output_size"_a, "Average pooling to a given size.");
}

ResizeOptions resizeOptions(Text mode, std::optional<bool> alignCorners, bool antialias) {
  using enum Interpolation;
  ResizeOptions options =
      choose<ResizeOptions>("mode", mode,
                            {{"nearest", {Nearest, Coordinates::Asymmetric, Rounding::Floor}},
                             {"nearest-exact", {}},
                             {"area", {}},
                             {"linear", {Linear}},
                             {"bilinear", {Linear}},
                             {"trilinear", {Linear}},
                             {"bicubic", {Cubic}}});
  if (options.mode == Nearest && (alignCorners || antialias)) {
    throw Error("interpolate: align_corners and antialias do not apply to the mode '" + mode + "'");
  }
  if (alignCorners == true && antialias) throw Error("interpolate: use align_corners or antialias, not both");
  if (alignCorners == true) options.coordinates = Coordinates::AlignCorners;
  if (antialias)
    return {.mode = options.mode, .antialias = true, .excludeOutside = true, .cubicCoefficient = -0.5};
  return options;
}

VARP interpolate(Variable x, List size,
                 const std::optional<std::variant<double, std::vector<double>>>& factor, Text mode,
                 std::optional<bool> alignCorners, std::optional<bool> recompute, bool antialias) {
  if (x.rank() < 3)
    throw ShapeError("interpolate: the input must be [N, C, ...], but has shape " + toString(x.shape()));
  if (size.empty() == !factor) throw Error("interpolate: give either size or scale_factor");
  const size_t axes = x.rank() - 2;
  const ResizeOptions options = resizeOptions(mode, alignCorners, antialias);
  Ints sizes = size;
  if (factor) {
    const std::vector<double> scales =
        factor->index() == 0 ? std::vector(axes, std::get<0>(*factor)) : std::get<1>(*factor);
    if (scales.size() != axes)
      throw ShapeError("interpolate: scale_factor needs one value for each spatial axis");
    const VARP scaled = resizeBy(x, scales, options);
    if (recompute != true && mode != "area") return scaled;
    sizes = scaled.shape();
    sizes.erase(sizes.begin(), sizes.begin() + 2);
  }
  sizes = forEachAxis(sizes, axes, "interpolate");
  return mode == "area" ? adaptiveAveragePool(x, sizes) : resize(x, sizes, options);
}

void bindResampling(py::module_& functional) {
  functional.def("interpolate", interpolate, "input"_a, "size"_a = py::none(), "scale_factor"_a = py::none(),
                 "mode"_a = "nearest", "align_corners"_a = py::none(),
                 "recompute_scale_factor"_a = py::none(), "antialias"_a = false,
                 "Resizes the axes after the batch and the channels.");
  functional.def(
      "grid_sample",
      [](Variable x, Variable grid, Text mode, Text padding, std::optional<bool> alignCorners) {
        using enum Interpolation;
        using enum GridPadding;
        return gridSample(
            x, grid,
            {choose<Interpolation>("mode", mode,
                                   {{"bilinear", Linear}, {"nearest", Nearest}, {"bicubic", Cubic}}),
             choose<GridPadding>("padding_mode", padding,
                                 {{"zeros", Zeros}, {"border", Border}, {"reflection", Reflection}}),
             alignCorners.value_or(false)});
      },
      "input"_a, "grid"_a, "mode"_a = "bilinear", "padding_mode"_a = "zeros", "align_corners"_a = py::none(),
      "Samples `input` at the points of `grid`, whose coordinates run from -1 to 1.");
}

void bindSequences(py::module_& functional) {
  functional.def(
      "scaled_dot_product_attention",
      [](Variable query, Variable key, Variable value, Optional mask, double dropout, bool causal,
         std::optional<double> scale, bool grouped) {
        if (!grouped && query.rank() > 2 && key.rank() > 2 && key.size(-3) > 1 &&
            key.size(-3) < query.size(-3)) {
          throw ShapeError(
              "scaled_dot_product_attention: fewer key heads than query heads need enable_gqa=True");
        }
        return attention(query, key, value, {mask, causal, dropout, true, scale});
      },
      "query"_a, "key"_a, "value"_a, "attn_mask"_a = py::none(), "dropout_p"_a = 0.0, "is_causal"_a = false,
      "scale"_a = py::none(), "enable_gqa"_a = false, "Attention. A query that may see no key gives zeros.");
  functional.def("rotary", rotary, "input"_a, "cos"_a, "sin"_a, "interleaved"_a = false,
                 "Rotates pairs of features: `i` and `i + n`, or neighbours. `cos` and `sin` are [..., n].");
  functional.def("rotary_angles", rotaryAngles, "positions"_a, "size"_a, "base"_a = 10000.0,
                 "The angles [positions..., size / 2] whose cosines and sines `rotary` takes.");
  functional.def(
      "recurrent",
      [](Text mode, Variable x, Variable inputWeight, Variable hiddenWeight, Optional inputBias,
         Optional hiddenBias, Optional hidden, Optional cell, Optional lengths, bool reverse,
         bool batchFirst) {
        using enum RecurrentCell;
        const RecurrentResult result =
            recurrent(choose<RecurrentCell>("mode", mode,
                                            {{"lstm", Lstm}, {"gru", Gru}, {"tanh", Tanh}, {"relu", Relu}}),
                      x, {inputWeight, hiddenWeight, inputBias, hiddenBias},
                      {hidden, cell, lengths, reverse, batchFirst});
        return std::tuple{result.output, result.hidden, OptionalVariable{result.cell}};
      },
      "mode"_a, "input"_a, "weight_ih"_a, "weight_hh"_a, "bias_ih"_a = py::none(), "bias_hh"_a = py::none(),
      py::kw_only(), "hidden"_a = py::none(), "cell"_a = py::none(), "lengths"_a = py::none(),
      "reverse"_a = false, "batch_first"_a = false,
      "One direction of one 'lstm', 'gru', 'tanh' or 'relu' layer. Returns the output, the last hidden state "
      "and "
      "an LSTM's last cell state.");
}

}  // namespace

void bindNetworkOps(Package& package) {
  bindProducts(package);
  for (int axes = 1; axes <= 3; ++axes) {
    const std::string suffix = std::to_string(axes) + "d";
    bindConvolutions(package.functional, axes, suffix);
    bindPools(package.functional, axes, suffix);
  }
  bindResampling(package.functional);
  bindSequences(package.functional);
}

}  // namespace lz::python
