// Converters of matrix products, normalisations and losses.
#include "formats/onnx/reader/converters/layers.hpp"

#include <algorithm>

#include "express/ops/array_rules.hpp"
#include "formats/onnx/reader/converter_table.hpp"
#include "formats/onnx/reader/converters/windows.hpp"
#include "lazulite/ops/activation.hpp"
#include "lazulite/ops/linalg.hpp"
#include "lazulite/ops/losses.hpp"
#include "lazulite/ops/normalization.hpp"
#include "lazulite/ops/ordering.hpp"

namespace lz::onnx_reader {
namespace {

VARP scaled(const VARP& x, double factor) { return factor == 1 ? x : x * factor; }

VARP gemm(const Node& n) {
  const VARP a = n.flag("transA") ? transpose(n.inputOfRank(0, 2)) : n.inputOfRank(0, 2);
  const VARP& b = n.inputOfRank(1, 2);
  const VARP y = scaled(n.flag("transB") ? linear(a, b) : matmul(a, b), n.real("alpha", 1));
  const double beta = n.real("beta", 1);
  return cast(n.has(2) && beta != 0 ? y + scaled(n.input(2), beta) : y, a.dtype());
}

VARP fusedMatMul(const Node& n) {
  const auto operand = [&](size_t index, std::string_view side) {
    VARP x = n.input(index);
    if (n.flag(message("transBatch", side))) x = moveAxis(x, 0, -2);
    return n.flag(message("trans", side)) && x.rank() > 1 ? transpose(x) : x;
  };
  return scaled(matmul(operand(0, "A"), operand(1, "B")), n.real("alpha", 1));
}

/// The activation that ONNX Runtime has fused into a convolution or a product.
VARP activated(const Node& n, const VARP& x, const std::vector<double>& settings) {
  const auto setting = [&](size_t index) {
    if (index >= settings.size())
      fail<FileError>("its activation needs more than ", settings.size(), " parameters");
    return settings[index];
  };
  switch (n.choice("activation", {"", "Relu", "Sigmoid", "Tanh", "LeakyRelu", "HardSigmoid", "Clip"})) {
    case 0:
      return x;
    case 1:
      return relu(x);
    case 2:
      return sigmoid(x);
    case 3:
      return tanh(x);
    case 4:
      return leakyRelu(x, setting(0));
    case 5:
      return hardSigmoid(x, setting(0), setting(1));
    default:
      return hardtanh(x, setting(0), setting(1));
  }
}

VARP fusedConv(const Node& n) {
  const VARP y = convolved(n, n.input(0), n.input(1), n.optional(2));
  return activated(n, n.has(3) ? y + n.input(3) : y, n.reals("activation_params"));
}

/// Gaussian elimination, with the largest element of each column as its pivot.
VARP determinant(const Node& n) {
  constexpr int64_t kLargest = 256;
  VARP rest = widen(n.input(0));
  const int64_t size = fixedExtentOf(rest, -1, "the matrix's size");
  if (size > kLargest || !mayEqual(extentOf(rest, -2), size)) {
    fail<ShapeError>("the input must be square, with at most ", kLargest, " rows, but is ",
                     declaredType(rest));
  }
  VARP result = expanded(scalar(1, rest.dtype()), {sizesOf(rest, 0, -2), 1, 1});
  for (int64_t left = size; left > 0; --left) {
    const VARP chosen = argmax(abs(slice(rest, -1, 0, 1)), -2, true);
    const VARP isChosen = equal(unsqueeze(arange(left), {1}), chosen);
    const VARP row = sum(where(isChosen, rest, 0), {-2}, true);
    const VARP pivot = slice(row, -1, 0, 1);
    result = result * where(equal(chosen, 0), pivot, -pivot);
    rest = slice(where(isChosen, slice(rest, -2, 0, 1), rest), -2, 1);
    rest = slice(rest - slice(rest, -1, 0, 1) / where(equal(pivot, 0), 1, pivot) * row, -1, 1);
  }
  return cast(squeeze(result, {-2, -1}), n.input(0).dtype());
}

VARPS batchNormalized(const Node& n) {
  const bool isVector = n.input(0).rank() == 1;
  const VARP x = isVector ? unsqueeze(n.input(0), {1}) : n.input(0);
  const double momentum = n.real("momentum", 0.9);
  const double epsilon = n.real("epsilon", 1e-5);
  n.refuseOtherThan("spatial", 1);
  const bool givesStatistics = n.wants(1) || n.wants(2);
  // Statistics that are inputs of the model cannot move with the module's mode.
  const bool usesBatch = givesStatistics || (n.flag("training_mode") && n.input(3).kind() == Kind::Input);
  const VARP y = usesBatch ? batchNorm(x, {}, {}, n.input(1), n.input(2), {.epsilon = epsilon})
                           : batchNorm(x, n.input(3), n.input(4), n.input(1), n.input(2),
                                       {false, 1 - momentum, epsilon});
  VARPS results{isVector ? squeeze(y, {1}) : y};
  if (!givesStatistics) return results;
  Ints axes = allAxes(x.rank());
  std::erase(axes, 1);
  const auto moved = [&](size_t index, const VARP& batch) {
    return cast(n.setting(index) * momentum + batch * (1 - momentum), n.input(index).dtype());
  };
  results.insert(results.end(), {moved(3, mean(x, axes)), moved(4, variance(x, axes, false, 0))});
  return results;
}

bool fitsLastAxes(const VARP& weight, const VARP& x, int count) {
  const Shape& shape = declaredType(x).shape;
  return !weight || declaredType(weight).shape == Shape(shape.end() - count, shape.end());
}

/// Over the axes from `first` on. The weight and the bias may broadcast.
VARP normalized(const VARP& x, int first, bool centers, const VARP& weight, const VARP& bias,
                double epsilon) {
  const int count = x.rank() - first;
  if (fitsLastAxes(weight, x, count) && fitsLastAxes(bias, x, count) && (centers || !bias)) {
    return centers ? layerNorm(x, count, weight, bias, epsilon) : rmsNorm(x, count, weight, epsilon);
  }
  const VARP y = (centers ? layerNorm(x, count, {}, {}, epsilon) : rmsNorm(x, count, {}, epsilon)) * weight;
  return bias ? y + bias : y;
}

VARPS layerNormalized(const Node& n) {
  const VARP& x = n.input(0);
  const int first = n.axis(x, -1);
  const double epsilon = n.real("epsilon", 1e-5);
  const VARP y = normalized(x, first, true, n.input(1), n.optional(2), epsilon);
  if (!n.wants(1) && !n.wants(2)) return {y};
  Ints axes = allAxes(x.rank());
  axes.erase(axes.begin(), axes.begin() + first);
  const DType stash = n.dtype("stash_type", DType::Float32);
  return {y, cast(mean(widen(x), axes, true), stash),
          cast(rsqrt(variance(widen(x), axes, true, 0) + epsilon), stash)};
}

VARP rmsNormalized(const Node& n) {
  const VARP y =
      normalized(n.input(0), n.axis(n.input(0), -1), false, n.input(1), {}, n.real("epsilon", 1e-5));
  return cast(y, n.input(1).dtype());
}

/// (x, skip, weight, [shift], [bias]), of which only a layer norm has the shift.
template <bool Centers>
VARPS skipNormalized(const Node& n) {
  if (n.wants(1) || n.wants(2)) fail<FileError>("the outputs mean and inv_std_var are not supported");
  const VARP bias = n.optional(Centers ? 4 : 3);
  const VARP x = (bias ? n.input(0) + bias : n.input(0)) + n.input(1);
  return {normalized(x, normalizeAxis(-1, x.rank()), Centers, n.input(2), Centers ? n.optional(3) : VARP(),
                     n.real("epsilon", 1e-12)),
          {},
          {},
          x};
}

VARP groupNormalized(const Node& n) {
  const int64_t groups = n.integer("num_groups");
  // Before opset 21 there is one weight for each group.
  const auto perChannel = [&](const VARP& values) {
    if (n.opset() >= 21 || extentOf(values, 0) == extentOf(n.input(0), 1)) return values;
    return flatten(expanded(unsqueeze(values, {1}), {truncDivide(sizeOf(n.input(0), 1), groups)}));
  };
  return groupNorm(n.input(0), groups, perChannel(n.input(1)), perChannel(n.input(2)),
                   n.real("epsilon", 1e-5));
}

VARP fusedGroupNorm(const Node& n) {
  const bool channelsLast = n.flag("channels_last", true);
  VARP y = groupNorm(channelsLast ? moveAxis(n.input(0), -1, 1) : n.input(0), n.integer("groups"), n.input(1),
                     n.input(2), n.real("epsilon", 1e-5));
  if (n.flag("activation")) y = silu(y);
  return channelsLast ? moveAxis(y, 1, -1) : y;
}

VARP lpNormalized(const Node& n) {
  const VARP norm =
      vectorNorm(n.input(0), static_cast<double>(n.integer("p", 2)), {n.integer("axis", -1)}, true);
  return n.input(0) / where(equal(norm, 0), 1, norm);
}

CrossEntropyOptions lossOptions(const Node& n) {
  constexpr Reduction kReductions[] = {Reduction::Mean, Reduction::None, Reduction::Sum};
  return {.weight = n.optionalSetting(2),
          .ignoreIndex = n.integer("ignore_index", -kMaxElements),
          .reduction = kReductions[n.choice("reduction", {"mean", "none", "sum"})]};
}

}  // namespace

VARPS embeddedAndNormalized(const Node& n, const std::function<VARP(size_t)>& weight, const VARP& positions) {
  const VARP& tokens = n.inputOfRank(0, 2);
  VARP x =
      embedding(tokens, weight(2)) + embedding(positions ? positions : positionsAlong(tokens, 1), weight(3));
  if (n.has(1)) x = x + embedding(n.input(1), weight(4));
  const VARP lengths = n.has(7) ? sum(equal(n.input(7), 1), {1}) : expanded(scalar(0), {sizeOf(tokens, 0)});
  return {layerNorm(x, 1, weight(5), weight(6), n.real("epsilon", 1e-12)), cast(lengths, DType::Int32), x};
}

ConverterRows layerConverters() {
  return {
      {"Det", determinant, "a fixed size of at most 256"},
      {"Einsum", [](const Node& n) { return einsum(n.text("equation"), n.inputs()); }},
      {"Gemm", gemm},
      {"MatMul", [](const Node& n) { return matmul(n.input(0), n.input(1)); }},
      {"com.microsoft::FusedConv", fusedConv},
      {"com.microsoft::FusedGemm",
       [](const Node& n) {
         const bool isLeaky = n.text("activation", "") == "LeakyRelu";
         return activated(n, gemm(n),
                          {n.real("activation_alpha", isLeaky ? 0.01 : 0.2), n.real("activation_beta", 0.5)});
       }},
      {"com.microsoft::FusedMatMul", fusedMatMul},

      {"BatchNormalization", batchNormalized, "follows the module's mode; `spatial` must be 1"},
      {"GroupNormalization", groupNormalized},
      {"InstanceNormalization",
       [](const Node& n) {
         return instanceNorm(n.input(0), n.input(1), n.input(2), n.real("epsilon", 1e-5));
       }},
      {"LayerNormalization", layerNormalized},
      {"LpNormalization", lpNormalized},
      {"RMSNormalization", rmsNormalized},
      {"SimplifiedLayerNormalization", rmsNormalized},
      {"com.microsoft::EmbedLayerNormalization",
       [](const Node& n) {
         return embeddedAndNormalized(n, [&](size_t index) { return n.input(index); }, n.optional(8));
       }},
      {"com.microsoft::GroupNorm", fusedGroupNorm},
      {"com.microsoft::SkipLayerNormalization", skipNormalized<true>},
      {"com.microsoft::SkipSimplifiedLayerNormalization", skipNormalized<false>},

      {"NegativeLogLikelihoodLoss",
       [](const Node& n) { return nllLoss(n.input(0), n.input(1), lossOptions(n)); }},
      {"SoftmaxCrossEntropyLoss",
       [](const Node& n) {
         return VARPS{crossEntropy(n.input(0), n.input(1), lossOptions(n)), logSoftmax(n.input(0), 1)};
       }},
  };
}

}  // namespace lz::onnx_reader
