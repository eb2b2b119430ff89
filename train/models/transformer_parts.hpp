// What the transformer models share.
#pragma once

#include "lazulite/nn/transformer.hpp"

namespace lz {

/// The deviation of these models' first weights. Their biases start at 0.
inline constexpr double kWeightDeviation = 0.02;

Linear denseLayer(int64_t in, int64_t out, bool bias = true);
Embedding embeddingLayer(int64_t rows, int64_t size, std::optional<int64_t> paddingIndex = {});
/// "dense", then `after` under `name`.
Sequential denseThen(int64_t in, int64_t out, std::string name, ModulePtr after);
/// A dense layer and tanh on the first token.
Sequential pooler(int64_t size);
/// A mask [N, T] that is 0 at padding, as `attention` takes it. Empty if `mask` is.
VARP visibleKeys(const VARP& mask);
void requireTokenIds(std::string_view model, const VARP& ids);

/// "query", "key" and "value", and the attention between them. Inputs: the states, and optionally a mask.
class SelfAttention : public Module {
 public:
  SelfAttention(int64_t size, int64_t heads, double dropout, bool bias);
  LZ_CLONABLE(SelfAttention)
  VARPS onForward(const VARPS& inputs) override;

 private:
  int64_t heads_;
  double dropout_;
  Child<> query_;
  Child<> key_;
  Child<> value_;
};

/// Its children under "layer", each called with the inputs, of which the first is the last one's output.
class Encoder : public Module {
 public:
  Encoder(int64_t count, const std::function<ModulePtr()>& makeLayer);
  LZ_CLONABLE(Encoder)
  VARPS onForward(const VARPS& inputs) override { return {forwardThrough(*layers_, inputs)}; }

 private:
  Child<> layers_;
};

}  // namespace lz
