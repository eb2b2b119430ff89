// Converters of attention and rotary embeddings: the standard's, and ONNX Runtime's.
#include "formats/onnx/reader/converters/attention.hpp"

#include <limits>

#include "formats/onnx/reader/converter_table.hpp"
#include "lazulite/ops/attention.hpp"
#include "lazulite/ops/linalg.hpp"

namespace lz::onnx_reader {
namespace {

constexpr double kNever = -std::numeric_limits<double>::infinity();

/// [batch, length, heads * size] as [batch, heads, length, size], which stays as it is.
VARP byHead(const VARP& x, const VARP& heads) {
  if (x.rank() == 4) return x;
  if (x.rank() != 3) fail<ShapeError>(declaredType(x), " must have 3 or 4 axes");
  return transpose(reshaped(x, {sizesOf(x, 0, 2), heads, truncDivide(sizeOf(x, 2), heads)}), 1, 2);
}

VARP byHead(const VARP& x, int64_t heads) { return byHead(x, scalar(heads)); }

VARP joinHeads(const VARP& x) { return flatten(transpose(x, 1, 2), 2); }

VARP after(const VARP& past, const VARP& x) { return past ? concat({past, x}, 2) : x; }

/// `mask`, which may be empty, with only what `visible` allows.
VARP restricted(const VARP& mask, const VARP& visible) {
  if (!mask) return visible;
  return mask.dtype() == DType::Bool ? logicalAnd(mask, visible) : where(visible, mask, kNever);
}

/// A query sees the keys of the past, and the new ones up to its own.
void makeCausal(AttentionOptions& options, const VARP& query, const VARP& key, const VARP& past) {
  options.causal = !past;
  if (past) {
    options.mask =
        restricted(options.mask, positionsAlong(key, 2) <= positionsAlong(query, 2, 1) + sizeOf(past, 2));
  }
}

AttentionOptions optionsOf(const Node& n) {
  const double scale = n.real("scale", 0);
  return {.training = false, .scale = scale == 0 ? std::nullopt : std::optional(scale)};
}

Values standardAttention(const Node& n) {
  if (n.wants(3) || n.real("softcap", 0) != 0 || n.real("scale", 1) == 0) return n.runStandardBody();
  const VARP query = byHead(n.input(0), n.integer("q_num_heads", 0));
  const VARP key = after(n.optional(4), byHead(n.input(1), n.integer("kv_num_heads", 0)));
  const VARP value = after(n.optional(5), byHead(n.input(2), n.integer("kv_num_heads", 0)));
  AttentionOptions options = optionsOf(n);
  if (n.has(3)) {
    VARP& mask = options.mask = n.setting(3);
    const bool isBool = mask.dtype() == DType::Bool;
    if (!isBool) mask = cast(mask, query.dtype());
    // Since opset 24, a mask that is too short hides the keys past its end.
    const VARP missing = joined({sizeOf(key, 2) - sizeOf(mask, -1)});
    if (n.opset() >= 24 && knownNumber(missing) != 0) {
      mask = padBy(mask, integers({0}), missing, PadMode::Constant, isBool ? 0 : kNever);
    }
  }
  if (n.has(6))
    options.mask = restricted(options.mask, positionsAlong(key, 2) < withTrailingAxes(n.input(6), 3));
  if (n.flag("is_causal")) makeCausal(options, query, key, n.optional(4));
  const VARP y = attention(query, key, value, options);
  return valuesOf({n.input(0).rank() == 3 ? joinHeads(y) : y, key, value});
}

/// ONNX Runtime's masks of padding, as numbers to add to the scores: lengths, ends followed by starts, or a
/// flag for each key.
VARP paddingPenalty(const Node& n, const VARP& mask, const VARP& key) {
  VARP visible;
  if (mask.rank() == 1) {
    const VARP given = reshaped(mask, {-1, sizeOf(key, 0), 1, 1, 1});
    const VARP positions = positionsAlong(key, 2);
    visible = logicalAnd(positions < select(given, 0, 0), positions >= sum(slice(given, 0, 1), {0}));
  } else if (mask.rank() == 2 || mask.rank() == 3) {
    visible = unsqueeze(mask > 0, mask.rank() == 2 ? Ints{1, 2} : Ints{1});
  } else {
    fail<ShapeError>("a mask like ", declaredType(mask), " is not supported");
  }
  return where(visible, scalar(0, key.dtype()), n.real("mask_filter_value", -10000));
}

VARP maskedAttention(const Node& n, const VARPS& heads, const VARP& mask, const VARP& bias,
                     const VARP& past) {
  AttentionOptions options = optionsOf(n);
  options.mask = mask ? paddingPenalty(n, mask, heads[1]) : VARP();
  if (bias) options.mask = mask ? options.mask + bias : bias;
  if (n.flag("unidirectional")) makeCausal(options, heads[0], heads[1], past);
  return joinHeads(attention(heads[0], heads[1], heads[2], options));
}

VARPS multiHeadAttention(const Node& n) {
  n.refuseInput(8, "past_sequence_length");
  n.refuseInput(9, "cache_indirection");
  VARPS parts{n.inputOfRank(0, 3), n.input(1), n.input(2)};
  VARP first = scalar(0);
  for (VARP& part : parts) {
    const VARP last = first + (part.rank() == 3 ? sizeOf(part, 2) : sizeOf(part, 1) * sizeOf(part, 3));
    // Keys and values that come by head have their bias already.
    if (n.has(3) && part.rank() == 3) part = part + sliced(n.input(3), 0, first, last);
    part = byHead(part, n.integer("num_heads"));
    first = last;
  }
  parts = {parts[0], after(n.optional(6), parts[1]), after(n.optional(7), parts[2])};
  return {maskedAttention(n, parts, n.optional(4), n.optional(5), n.optional(6)), parts[1], parts[2]};
}

/// `x` is by head, and `positions` [batch, length] choose rows of the tables.
VARP rotatedAt(const VARP& x, const VARP& positions, const VARP& cosines, const VARP& sines,
               bool interleaved) {
  const auto rows = [&](const VARP& table) {
    return unsqueeze(positions ? take(table, positions) : table, {1});
  };
  return rotary(x, rows(cosines), rows(sines), interleaved);
}

VARP tableOf(const Node& n, size_t index) {
  const int64_t features = n.integer("rotary_embedding_dim", 0);
  return features > 0 ? slice(n.setting(index), -1, 0, features / 2) : n.setting(index);
}

VARP standardRotary(const Node& n) {
  const VARP y = rotatedAt(byHead(n.input(0), n.integer("num_heads", 0)), n.optional(3), tableOf(n, 1),
                           tableOf(n, 2), n.flag("interleaved"));
  return n.input(0).rank() == 3 ? joinHeads(y) : y;
}

VARP fusedRotary(const Node& n) {
  n.refuseOtherThan("is_packed_batching", 0);
  if (n.real("scale", 1) != 1) fail<FileError>("a scale other than 1 is not supported");
  const VARP cosines = tableOf(n, 2);
  const int64_t heads = n.integer("num_heads", 0);
  const VARP x = byHead(
      n.input(0), heads > 0 ? scalar(heads) : truncDivide(sizeOf(n.input(0), -1), sizeOf(cosines, 1) * 2));
  // A single number is the first position.
  const VARP positions =
      n.input(1).rank() == 2 ? n.input(1) : unsqueeze(n.input(1) + positionsAlong(x, 2), {0});
  const VARP y = rotatedAt(x, positions, cosines, tableOf(n, 3), n.flag("interleaved"));
  return n.input(0).rank() == 3 ? joinHeads(y) : y;
}

/// Each sample's new keys and values follow its own past, in a cache that is at least as long as the past.
VARPS groupQueryAttention(const Node& n) {
  n.refuseInput(11, "head_sink");
  n.refuseInput(12, "k_scale");
  n.refuseInput(13, "v_scale");
  n.refuseOtherThan("qk_output", 0);
  if (n.real("softcap", 0) != 0 || n.integer("smooth_softmax", 0) > 0) {
    fail<FileError>("softcap and smooth_softmax are not supported");
  }
  const int64_t heads = n.integer("num_heads");
  const int64_t keyHeads = n.integer("kv_num_heads");
  VARPS parts =
      n.has(1) ? VARPS{byHead(n.input(0), heads), byHead(n.input(1), keyHeads), byHead(n.input(2), keyHeads)}
               : split(byHead(n.input(0), scalar(keyHeads) * 2 + heads), {heads, keyHeads, keyHeads}, 1);
  const VARP length = sizeOf(parts[0], 2);
  const VARP totals = reshape(cast(n.input(5), DType::Int64), {-1, 1}) + 1;
  const VARP positions = maximum(totals - length, 0) + countTo(length);
  for (size_t i = 0; i < 2 && n.flag("do_rotary"); ++i) {
    parts[i] = rotatedAt(parts[i], n.has(9) ? n.input(9) : positions, tableOf(n, 7), tableOf(n, 8),
                         n.flag("rotary_interleaved"));
  }
  for (size_t i = 1; i < 3 && n.has(3); ++i) {
    const VARP& past = n.inputOfRank(2 + i, 4);
    const VARP growth = maximum(cast(asScalar(n.input(6)), DType::Int64) - sizeOf(past, 2), 0);
    parts[i] = scatter(padBy(past, integers({0, 0}), joined({growth, 0})), 2,
                       expanded(unsqueeze(positions, {1, 3}), {shapeOf(parts[i])}), parts[i]);
    parts[i] = where(positionsAlong(parts[i], 2, 1) < unsqueeze(totals, {1, 3}), parts[i], 0);
  }
  const VARP keys = positionsAlong(parts[1], 2);
  const VARP distance = unsqueeze(positions, {1, 3}) - keys;
  VARP visible = logicalAnd(distance >= 0, keys < unsqueeze(totals, {1, 3}));
  if (const int64_t window = n.integer("local_window_size", -1); window >= 0) {
    visible = logicalAnd(visible, distance < window);
  }
  AttentionOptions options = optionsOf(n);
  if (n.has(10)) {
    options.mask = padBy(n.input(10), integers({0}), joined({sizeOf(parts[1], 2) - sizeOf(n.input(10), -1)}));
  }
  options.mask = restricted(options.mask, visible);
  return {joinHeads(attention(parts[0], parts[1], parts[2], options)), parts[1], parts[2]};
}

VARP biasedSoftmax(const Node& n) {
  const VARP& x = n.input(0);
  const int axis = n.axis(x, 1);
  const VARP width = prod(sizesOf(x, axis, x.rank()));
  const VARP bias = reshaped(n.input(1), {-1, width});
  const VARP rows = sizeOf(bias, 0);
  const VARP scores = n.flag("is_inner_broadcast") ? reshaped(x, {rows, -1, width}) + unsqueeze(bias, {1})
                                                   : reshaped(x, {-1, rows, width}) + bias;
  return reshaped(softmax(scores), {shapeOf(x)});
}

}  // namespace

VARPS selfAttention(const Node& n, const VARP& projected, const VARP& mask, const VARP& past,
                    const VARP& bias) {
  n.refuseOtherThan("do_rotary", 0);
  n.refuseOtherThan("past_present_share_buffer", 0);
  const Ints sizes = n.ints("qkv_hidden_sizes", Ints{});
  VARPS parts = sizes.empty() ? chunk(projected, 3, -1) : split(projected, sizes, -1);
  if (parts.size() != 3) fail<ShapeError>("the weights must hold a query, a key and a value");
  for (VARP& part : parts) part = byHead(part, n.integer("num_heads"));
  const VARP pastKeys = past ? select(past, 0, 0) : VARP();
  if (past) parts = {parts[0], after(pastKeys, parts[1]), after(select(past, 0, 1), parts[2])};
  return {maskedAttention(n, parts, mask, bias, pastKeys), n.wants(1) ? stack({parts[1], parts[2]}) : VARP()};
}

ConverterRows attentionConverters() {
  return {
      {"Attention", standardAttention},
      {"RotaryEmbedding", standardRotary},
      {"com.microsoft::Attention",
       [](const Node& n) {
         const VARP product = matmul(n.inputOfRank(0, 3), n.input(1));
         return selfAttention(n, n.has(2) ? product + n.input(2) : product, n.optional(3), n.optional(4),
                              n.optional(5));
       },
       "without `do_rotary` and a shared buffer for the past"},
      {"com.microsoft::BiasSoftmax", biasedSoftmax},
      {"com.microsoft::GroupQueryAttention", groupQueryAttention,
       "without `softcap`, `smooth_softmax`, sinks and a quantised cache"},
      {"com.microsoft::MultiHeadAttention", multiHeadAttention,
       "without packed inputs and a shared buffer for the past"},
      {"com.microsoft::RotaryEmbedding", fusedRotary, "without packed batches"},
  };
}

}  // namespace lz::onnx_reader
