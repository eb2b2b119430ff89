// What the transformer models share.
#include "train/models/transformer_parts.hpp"

#include "lazulite/nn/init.hpp"
#include "lazulite/ops/attention.hpp"
#include "lazulite/ops/elementwise.hpp"
#include "lazulite/ops/reshape.hpp"
#include "train/nn/layer_checks.hpp"

namespace lz {

Linear denseLayer(int64_t in, int64_t out, bool bias) {
  Linear layer(in, out, bias);
  init::normal(layer.weight, 0, kWeightDeviation);
  if (bias) init::constant(layer.bias, 0);
  return layer;
}

Embedding embeddingLayer(int64_t rows, int64_t size, std::optional<int64_t> paddingIndex) {
  Embedding layer(rows, size, paddingIndex);
  layer.weight.write((layer.weight * kWeightDeviation).read());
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

void requireTokenIds(std::string_view model, const VARP& ids) {
  if (ids.rank() != 2) fail<ShapeError>(model, ": token ids are [batch, tokens], not ", ids.shape());
}

SelfAttention::SelfAttention(int64_t size, int64_t heads, double dropout, bool bias)
    : Module("SelfAttention"), heads_(heads), dropout_(dropout) {
  requireDivides(type(), heads, "heads", size, "features");
  query_ = registerModel("query", denseLayer(size, size, bias));
  key_ = registerModel("key", denseLayer(size, size, bias));
  value_ = registerModel("value", denseLayer(size, size, bias));
}

VARPS SelfAttention::onForward(const VARPS& inputs) {
  requireInputs(inputs, 1, 2);
  const VARP query = splitHeads(query_(inputs[0]), heads_);
  const VARP key = splitHeads(key_(inputs[0]), heads_);
  const VARP value = splitHeads(value_(inputs[0]), heads_);
  return {joinHeads(attention(
      query, key, value,
      {.mask = inputs.size() > 1 ? inputs[1] : VARP(), .dropout = dropout_, .training = getIsTraining()}))};
}

Encoder::Encoder(int64_t count, const std::function<ModulePtr()>& makeLayer) : Module("Encoder") {
  requireAtLeast(0, type(), "the number of layers", count);
  Sequential layers;
  for (int64_t i = 0; i < count; ++i) layers.append(makeLayer());
  layers_ = registerModel("layer", std::move(layers));
}

}  // namespace lz
