// Multi-head attention and transformer blocks.
#include "lazulite/nn/transformer.hpp"

#include <cmath>
#include <limits>

#include "lazulite/nn/init.hpp"
#include "lazulite/ops/attention.hpp"
#include "lazulite/ops/creation.hpp"
#include "lazulite/ops/elementwise.hpp"
#include "lazulite/ops/linalg.hpp"
#include "lazulite/ops/reduction.hpp"
#include "lazulite/ops/reshape.hpp"
#include "train/nn/layer_checks.hpp"

namespace lz {
namespace {

constexpr double kHidden = -std::numeric_limits<double>::infinity();

VARP asOffsets(const VARP& mask, DType dtype) {
  if (isFloating(mask.dtype())) return cast(mask, dtype);
  if (mask.dtype() != DType::Bool) {
    fail<TypeError>("MultiheadAttention: a mask is bool (true hides a key) or floating, not ", mask.dtype());
  }
  return where(mask, scalar(kHidden, dtype), scalar(0, dtype));
}

VARP xavierWeight(const Shape& shape) {
  VARP weight = parameter(Tensor(DType::Float32, shape));
  init::xavierUniform(weight);
  return weight;
}

}  // namespace

VARP splitHeads(const VARP& x, int64_t heads) {
  requireDivides("splitHeads", heads, "heads", x.size(2), "features");
  return transpose(reshape(x, {x.size(0), x.size(1), heads, x.size(2) / heads}), 1, 2);
}

VARP joinHeads(const VARP& x) { return flatten(transpose(x, 1, 2), 2); }

MultiheadAttention::MultiheadAttention(int64_t size, int64_t heads, const MultiheadAttentionOptions& options)
    : Module("MultiheadAttention"), size_(size), heads_(heads), options_(options) {
  requireAtLeast(1, type(), "the size", size);
  requireDivides(type(), heads, "heads", size, "features");
  requireProbability(type(), options.dropout);
  const Ints sizes{size, options.keySize.value_or(size), options.valueSize.value_or(size)};
  if (sizes[1] == size && sizes[2] == size) {
    packedWeight_ = addParameter("in_proj_weight", xavierWeight({3 * size, size}));
  } else {
    for (const char* name : {"q_proj_weight", "k_proj_weight", "v_proj_weight"}) {
      separateWeights_.emplace_back(addParameter(name, xavierWeight({size, sizes[separateWeights_.size()]})));
    }
  }
  packedBias_ = addParameter("in_proj_bias", options.bias ? zeros({3 * size}) : VARP());
  output_ = registerModel("out_proj", Linear(size, size, options.bias));
  if (options.bias) init::constant(output_->variable("bias"), 0);
}

VARP MultiheadAttention::batchFirst(const VARP& x) const {
  if (x.rank() != 2 && x.rank() != 3) {
    fail<ShapeError>("MultiheadAttention: a sequence has 2 or 3 axes, not shape ", x.shape());
  }
  return x.rank() == 2 ? unsqueeze(x, {0}) : options_.batchFirst ? x : transpose(x, 0, 1);
}

VARP MultiheadAttention::project(const VARP& x, int64_t part) const {
  const auto rowsOf = [&](const VARP& packed) { return slice(packed, 0, part * size_, (part + 1) * size_); };
  const VARP weight = packedWeight_ ? rowsOf(packedWeight_) : VARP(separateWeights_[part]);
  return splitHeads(linear(batchFirst(x), weight, packedBias_ ? rowsOf(packedBias_) : VARP()), heads_);
}

VARP MultiheadAttention::scoreOffsets(const AttentionMasks& masks, const VARP& queryHeads) const {
  VARP offsets;
  if (masks.pairs) {
    offsets = asOffsets(masks.pairs, queryHeads.dtype());
    if (offsets.rank() == 3)
      offsets = reshape(offsets, {queryHeads.size(0), heads_, offsets.size(1), offsets.size(2)});
  }
  if (!masks.keyPadding) return offsets;
  const VARP padding = unsqueeze(asOffsets(masks.keyPadding, queryHeads.dtype()), {-3, -2});
  return offsets ? offsets + padding : padding;
}

VARP MultiheadAttention::attend(const VARP& query, const VARP& key, const VARP& value,
                                const AttentionMasks& masks) const {
  VARPS heads;
  if (packedWeight_ && query.isSame(key) && key.isSame(value)) {
    heads = split(linear(batchFirst(query), packedWeight_, packedBias_), {size_, size_, size_}, -1);
    for (VARP& part : heads) part = splitHeads(part, heads_);
  } else {
    heads = {project(query, 0), project(key, 1), project(value, 2)};
  }
  const VARP mixed =
      attention(heads[0], heads[1], heads[2],
                {scoreOffsets(masks, heads[0]), masks.causal, options_.dropout, getIsTraining()});
  const VARP output = output_(joinHeads(mixed));
  return query.rank() == 2 ? squeeze(output, {0}) : options_.batchFirst ? output : transpose(output, 0, 1);
}

VARP MultiheadAttention::attentionWeights(const VARP& query, const VARP& key,
                                          const AttentionMasks& masks) const {
  const VARP queries = project(query, 0);
  VARP scores = matmul(queries, transpose(project(key, 1))) / std::sqrt(queries.size(-1));
  if (const VARP offsets = scoreOffsets(masks, queries)) scores = scores + offsets;
  if (masks.causal) scores = scores + triu(fullLike(scores, kHidden), 1);
  // A query that may see no key takes nothing, as in `attention`.
  const VARP blind = all(equal(scores, kHidden), {-1}, true);
  const VARP weights = where(blind, 0, softmax(where(blind, 0, scores)));
  return query.rank() == 2 ? squeeze(weights, {0}) : weights;
}

VARPS MultiheadAttention::onForward(const VARPS& inputs) {
  requireInputs(inputs, 1, 5);
  VARPS given = inputs;
  given.resize(5);
  for (size_t i = 1; i < 3; ++i) {
    if (!given[i]) given[i] = given[i - 1];
  }
  return {attend(given[0], given[1], given[2], {.pairs = given[4], .keyPadding = given[3]})};
}

std::string MultiheadAttention::settings() const { return message(size_, ", heads=", heads_); }

TransformerLayer::TransformerLayer(Role role, int64_t size, int64_t heads,
                                   const TransformerLayerOptions& options)
    : Module(role == Role::Encoder ? "TransformerEncoderLayer" : "TransformerDecoderLayer"),
      normFirst_(options.normFirst) {
  const MultiheadAttentionOptions attending{
      .dropout = options.dropout, .bias = options.bias, .batchFirst = options.batchFirst};
  selfAttention_ = registerModel("self_attn", MultiheadAttention(size, heads, attending));
  if (role == Role::Decoder) {
    crossAttention_ = registerModel("multihead_attn", MultiheadAttention(size, heads, attending));
  }
  expand_ = registerModel("linear1", Linear(size, options.feedForwardSize, options.bias));
  activation_ = registerModel("activation", Activation(options.activation));
  innerDropout_ = registerModel("dropout", Dropout(options.dropout));
  contract_ = registerModel("linear2", Linear(options.feedForwardSize, size, options.bias));
  for (int branch = 1; branch <= (role == Role::Decoder ? 3 : 2); ++branch) {
    norms_.emplace_back(
        registerModel(message("norm", branch), LayerNorm(size, options.epsilon, true, options.bias)));
    dropouts_.emplace_back(registerModel(message("dropout", branch), Dropout(options.dropout)));
  }
}

VARP TransformerLayer::transform(VARP x, const AttentionMasks& masks, const VARP& memory,
                                 const AttentionMasks& memoryMasks) const {
  if (static_cast<bool>(memory) != static_cast<bool>(crossAttention_)) {
    fail(type(), memory ? " takes no memory" : " needs a memory");
  }
  size_t index = 0;
  const auto addBranch = [&](const auto& branch) {
    x = x + dropouts_[index](branch(normFirst_ ? norms_[index](x) : x));
    if (!normFirst_) x = norms_[index](x);
    ++index;
  };
  addBranch([&](const VARP& y) { return selfAttention_->attend(y, y, y, masks); });
  if (memory)
    addBranch([&](const VARP& y) { return crossAttention_->attend(y, memory, memory, memoryMasks); });
  addBranch([&](const VARP& y) { return contract_(innerDropout_(activation_(expand_(y)))); });
  return x;
}

VARPS TransformerLayer::onForward(const VARPS& inputs) {
  const size_t sequences = crossAttention_ ? 2 : 1;
  requireInputs(inputs, sequences, 3 * sequences);
  VARPS given = inputs;
  given.resize(3 * sequences);
  if (!crossAttention_) return {transform(given[0], {given[1], given[2]})};
  return {transform(given[0], {given[2], given[4]}, given[1], {given[3], given[5]})};
}

TransformerStack::TransformerStack(const Module& layer, int64_t count, ModulePtr norm)
    : Module("TransformerStack") {
  requireAtLeast(0, type(), "the number of layers", count);
  Sequential layers;
  for (int64_t i = 0; i < count; ++i) layers.append(layer.clone());
  layers_ = registerModel("layers", std::move(layers));
  norm_ = registerModel("norm", std::move(norm));
}

VARPS TransformerStack::onForward(const VARPS& inputs) {
  const VARP output = forwardThrough(*layers_, inputs);
  return {norm_ ? norm_(output) : output};
}

VARP forwardThrough(const Module& layers, VARPS inputs) {
  if (inputs.empty()) fail("a stack of layers needs an input");
  for (const auto& [name, layer] : layers.children()) {
    const VARPS outputs = layer->forward(inputs);
    if (outputs.empty()) fail("the layer \"", name, "\" gave no output");
    inputs[0] = outputs[0];
  }
  return inputs[0];
}

}  // namespace lz
