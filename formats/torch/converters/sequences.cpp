// Converters of attention and of recurrent layers.
#include <limits>

#include "formats/torch/converter_table.hpp"
#include "lazulite/ops/activation.hpp"
#include "lazulite/ops/attention.hpp"
#include "lazulite/ops/linalg.hpp"
#include "lazulite/ops/normalization.hpp"
#include "lazulite/ops/random.hpp"
#include "lazulite/ops/recurrent.hpp"

namespace lz::torch_reader {
namespace {

VARP attended(const Call& n) {
  return attention(n.self(), n.tensor(1), n.tensor(2),
                   {.mask = n.optional(n.has("attn_bias") ? "attn_bias" : "attn_mask"),
                    .causal = n.flag("is_causal"),
                    .dropout = n.real("dropout_p", 0),
                    .training = false,
                    .scale = n.has("scale") ? std::optional(n.real("scale")) : std::nullopt});
}

/// The query, key and value of PyTorch's fused layers, each as [batch, heads, positions, size].
VARPS projectedHeads(const Call& n, const VARPS& sources, const char* heads) {
  const VARPS weights = chunk(n.tensor("qkv_weight"), 3);
  const VARPS biases = chunk(n.tensor("qkv_bias"), 3);
  VARPS projected;
  for (size_t i = 0; i < 3; ++i) {
    const VARP all = linear(sources[i], weights.at(i), biases.at(i));
    const VARP size = truncDivide(sizeOf(all, -1), n.size(heads));
    projected.push_back(transpose(reshaped(all, {sizesOf(all, 0, 2), n.size(heads), size}), 1, 2));
  }
  return projected;
}

/// True where a query may look. These layers hide every place at which their mask is not 0.
VARP visibleOf(const Call& n) {
  if (!n.has("mask")) return {};
  const VARP visible = equal(n.tensor("mask"), 0);
  const bool hidesPadding = visible.rank() == 2 && n.integer("mask_type", 1) == 1;
  return hidesPadding ? unsqueeze(visible, {1, 2}) : visible;
}

VARP mergedHeads(const Call& n, const VARPS& heads) {
  const VARP mixed = attention(heads[0], heads[1], heads[2], {.mask = visibleOf(n), .training = false});
  return linear(flatten(transpose(mixed, 1, 2), 2), n.tensor("proj_weight"), n.tensor("proj_bias"));
}

Value multiHeadAttention(const Call& n) {
  const VARPS heads = projectedHeads(n, {n.self(), n.tensor(1), n.tensor(2)}, "num_head");
  VARP scores = matmul(heads[0], transpose(heads[1])) * rsqrt(cast(sizeOf(heads[0], -1), heads[0].dtype()));
  if (n.has("mask")) scores = where(visibleOf(n), scores, -std::numeric_limits<double>::infinity());
  const VARP weights = softmax(scores);
  return VARPS{mergedHeads(n, heads), n.flag("average_attn_weights", true) ? mean(weights, {1}) : weights};
}

VARP encoderLayer(const Call& n) {
  const auto around = [&](const VARP& x, const char* weight, const char* bias,
                          const std::function<VARP(const VARP&)>& block) {
    const auto norm = [&](const VARP& y) {
      return layerNorm(y, 1, n.tensor(weight), n.tensor(bias), n.real("eps"));
    };
    return n.flag("norm_first") ? x + block(norm(x)) : norm(x + block(x));
  };
  const VARP mixed = around(n.self(), "norm_weight_1", "norm_bias_1", [&](const VARP& x) {
    return mergedHeads(n, projectedHeads(n, {x, x, x}, "num_heads"));
  });
  return around(mixed, "norm_weight_2", "norm_bias_2", [&](const VARP& x) {
    const VARP wide = linear(x, n.tensor("ffn_weight_1"), n.tensor("ffn_bias_1"));
    return linear(n.flag("use_gelu") ? gelu(wide) : relu(wide), n.tensor("ffn_weight_2"),
                  n.tensor("ffn_bias_2"));
  });
}

template <RecurrentCell Cell>
VARPS firstStateOf(const Call& n) {
  return Cell == RecurrentCell::Lstm ? n.tensors("hx") : VARPS{n.tensor("hx")};
}

template <RecurrentCell Cell>
Value recurrentLayers(const Call& n) {
  if (n.names("batch_sizes")) fail<TypeError>("packed sequences are not supported");
  const VARPS weights = n.tensors("params");
  const VARPS first = firstStateOf<Cell>(n);
  const bool hasBiases = n.flag("has_biases");
  const int64_t directions = n.flag("bidirectional") ? 2 : 1;
  const int64_t each = hasBiases ? 4 : 2;
  const int64_t layers = std::ssize(weights) / (each * directions);
  if (layers != n.integer("num_layers") || std::ssize(weights) % (each * directions) != 0)
    fail<TypeError>("an LSTM with projections is not supported");
  VARP x = n.self();
  VARPS hidden;
  VARPS cells;
  for (int64_t layer = 0; layer < layers; ++layer) {
    if (layer > 0) x = dropout(x, n.real("dropout"), false);
    VARPS outputs;
    for (int64_t direction = 0; direction < directions; ++direction) {
      const int64_t at = layer * directions + direction;
      const VARP* own = &weights[at * each];
      const RecurrentResult result =
          recurrent(Cell, x, {own[0], own[1], hasBiases ? own[2] : VARP(), hasBiases ? own[3] : VARP()},
                    {.hidden = select(first.at(0), 0, at),
                     .cell = first.size() > 1 ? select(first[1], 0, at) : VARP(),
                     .reverse = direction == 1,
                     .batchFirst = n.flag("batch_first")});
      outputs.push_back(result.output);
      hidden.push_back(result.hidden);
      cells.push_back(result.cell);
    }
    x = directions == 1 ? outputs[0] : concat(outputs, -1);
  }
  return VARPS{x, stack(hidden), Cell == RecurrentCell::Lstm ? stack(cells) : VARP()};
}

template <RecurrentCell Cell>
Value recurrentStep(const Call& n) {
  const VARPS state = firstStateOf<Cell>(n);
  const RecurrentResult result =
      recurrent(Cell, unsqueeze(n.self(), {0}),
                {n.tensor("w_ih"), n.tensor("w_hh"), n.optional("b_ih"), n.optional("b_hh")},
                {.hidden = state.at(0), .cell = state.size() > 1 ? state[1] : VARP()});
  return Cell == RecurrentCell::Lstm ? Value(VARPS{result.hidden, result.cell}) : Value(result.hidden);
}

}  // namespace

ConverterRows sequenceConverters() {
  using enum RecurrentCell;
  constexpr std::string_view kUnpacked = "not packed, and without projections";
  return {
      {"scaled_dot_product_attention", attended},
      {"_scaled_dot_product_flash_attention_for_cpu _scaled_dot_product_efficient_attention "
       "_scaled_dot_product_attention_math",
       [](const Call& n) { return Value(VARPS{attended(n), {}, {}, {}}); }, "its first result"},
      {"_native_multi_head_attention", multiHeadAttention},
      {"_transformer_encoder_layer_fwd", encoderLayer},
      {"lstm", recurrentLayers<Lstm>, kUnpacked},
      {"gru", recurrentLayers<Gru>, kUnpacked},
      {"rnn_tanh", recurrentLayers<Tanh>, kUnpacked},
      {"rnn_relu", recurrentLayers<Relu>, kUnpacked},
      {"lstm_cell", recurrentStep<Lstm>},
      {"gru_cell", recurrentStep<Gru>},
      {"rnn_tanh_cell", recurrentStep<Tanh>},
      {"rnn_relu_cell", recurrentStep<Relu>},
  };
}

}  // namespace lz::torch_reader
