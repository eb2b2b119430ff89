// What the transformer models share.
#include "train/models/transformer_parts.hpp"

#include <algorithm>
#include <utility>

#include "lazulite/ops/elementwise.hpp"
#include "lazulite/ops/random.hpp"
#include "lazulite/ops/reshape.hpp"
#include "train/nn/layer_checks.hpp"

namespace lz {
namespace {

thread_local bool skipsFirstWeights = false;

}  // namespace

WithoutFirstWeights::WithoutFirstWeights() : previous_(std::exchange(skipsFirstWeights, true)) {}

WithoutFirstWeights::~WithoutFirstWeights() { skipsFirstWeights = previous_; }

Tensor firstWeight(const Shape& shape) {
  for (const int64_t size : shape) requireAtLeast(0, "a layer", "its size", size);
  return skipsFirstWeights ? Tensor(DType::Float32, shape) : randomNormal(shape, 0, kWeightDeviation).read();
}

// Both layers are made empty, so that they draw no weights of their own.

Linear denseLayer(int64_t in, int64_t out, bool bias) {
  Linear layer(0, 0, bias);
  layer.setParameter("weight", parameter(firstWeight({out, in})));
  if (bias) layer.setParameter("bias", parameter(Tensor::zeros({DType::Float32, {out}})));
  return layer;
}

Embedding embeddingLayer(int64_t rows, int64_t size, std::optional<int64_t> paddingIndex) {
  Embedding layer(rows, 0, paddingIndex);
  Tensor table = firstWeight({rows, size});
  if (const std::optional<int64_t> row = layer.paddingIndex(); row && !skipsFirstWeights) {
    std::ranges::fill(table.mutableValues<float>().subspan(*row * size, size), 0);
  }
  layer.setParameter("weight", parameter(std::move(table)));
  return layer;
}

Sequential denseThen(int64_t in, int64_t out, std::string name, ModulePtr after) {
  Sequential layers;
  layers.append("dense", denseLayer(in, out));
  layers.append(std::move(name), std::move(after));
  return layers;
}

Sequential pooler(int64_t size) {
  Sequential layers;
  layers.append("first_token", Lambda([](const VARP& states) { return select(states, 1, 0); }));
  layers.append("dense", denseLayer(size, size));
  layers.append("activation", Activation("tanh"));
  return layers;
}

VARP visibleKeys(const VARP& mask) {
  if (!mask) return {};
  if (mask.rank() != 2) fail<ShapeError>("an attention mask is [batch, tokens], not ", mask.shape());
  return unsqueeze(cast(mask, DType::Bool), {1, 2});
}

void requireTokenIds(std::string_view model, const VARP& ids, int64_t maxPositions) {
  if (ids.rank() != 2) fail<ShapeError>(model, ": token ids are [batch, tokens], not ", ids.shape());
  if (ids.size(1) > maxPositions) {
    fail<ShapeError>(model, ": the input has ", ids.size(1), " tokens but the model has ", maxPositions,
                     " positions");
  }
}

Sequential sequenceOf(const Layers& layers) {
  Sequential sequence;
  for (const auto& [name, layer] : layers) sequence.append(name, layer);
  return sequence;
}

Layers queryKeyValue(int64_t size, bool bias, const std::array<const char*, 3>& names) {
  Layers layers;
  for (const char* name : names) layers.push_back(named(name, denseLayer(size, size, bias)));
  return layers;
}

SelfAttention::SelfAttention(const Options& options, const Layers& projections, const Layers& after)
    : Module("SelfAttention"), options_(options) {
  requireDivides(type(), options.keyHeads, "key-value heads", options.heads, "heads");
  for (const auto& [name, layer] : projections) projections_.emplace_back(registerModel(name, layer));
  for (const auto& [name, layer] : after) after_.emplace_back(registerModel(name, layer));
}

VARPS SelfAttention::onForward(const VARPS& inputs) {
  requireInputs(inputs, 1, 4);
  VARPS given = inputs;
  given.resize(4);
  const VARPS packed = projections_.size() == 1 ? chunk(projections_[0](given[0]), 3, -1) : VARPS();
  const auto headsOf = [&](size_t part, int64_t heads, bool isRotated) {
    const VARP x = splitHeads(packed.empty() ? projections_[part](given[0]) : packed[part], heads);
    return isRotated && given[2] ? rotary(x, given[2], given[3]) : x;
  };
  const VARP query = headsOf(0, options_.heads, true);
  const VARP key = headsOf(1, options_.keyHeads, true);
  const VARP value = headsOf(2, options_.keyHeads, false);
  VARP states = joinHeads(attention(
      query, key, value, {given[1], options_.causal, options_.dropout, getIsTraining(), options_.scale}));
  for (const Child<>& layer : after_) states = layer(states);
  return {states};
}

ResidualBlock::ResidualBlock(std::string type, bool normFirst, const std::array<Part, 4>& parts)
    : Module(std::move(type)), normFirst_(normFirst) {
  for (const auto& [role, layer] : parts) parts_[role] = registerModel(layer.name, layer.value);
}

VARPS ResidualBlock::onForward(const VARPS& inputs) {
  requireInputs(inputs, 1, 4);
  const auto addBranch = [&](Role branch, Role norm, VARPS arguments) {
    const VARP states = arguments[0];
    if (normFirst_) arguments[0] = parts_[norm](states);
    const VARP sum = states + parts_[branch](arguments).at(0);
    return normFirst_ ? sum : parts_[norm](sum);
  };
  return {addBranch(kFeedForward, kFeedForwardNorm, {addBranch(kAttention, kAttentionNorm, inputs)})};
}

Encoder::Encoder(int64_t count, const std::function<ModulePtr()>& makeLayer) : Module("Encoder") {
  requireAtLeast(0, type(), "the number of layers", count);
  Sequential layers;
  for (int64_t i = 0; i < count; ++i) layers.append(makeLayer());
  layers_ = registerModel("layer", std::move(layers));
}

}  // namespace lz
