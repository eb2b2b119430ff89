// GPT-2: a causal decoder with learned positions, which normalises before each branch.
#include <cmath>

#include "lazulite/ops/creation.hpp"
#include "lazulite/ops/elementwise.hpp"
#include "lazulite/ops/linalg.hpp"
#include "train/models/transformer_parts.hpp"
#include "train/nn/layer_checks.hpp"

namespace lz {
namespace {

/// A dense layer whose weight is [in, out], as GPT-2's files store it.
class TransposedLinear : public Module {
 public:
  TransposedLinear(int64_t in, int64_t out)
      : Module("TransposedLinear"),
        weight_(addParameter("weight", parameter(firstWeight({in, out})))),
        bias_(addParameter("bias", parameter(Tensor::zeros({DType::Float32, {out}})))) {}
  LZ_CLONABLE(TransposedLinear)

  VARPS onForward(const VARPS& inputs) override {
    requireInputs(inputs, 1, 1);
    return {matmul(inputs[0], weight_) + bias_};
  }

 private:
  Weight weight_;
  Weight bias_;
};

ResidualBlock gpt2Block(const Gpt2Config& config, int64_t index) {
  using enum ResidualBlock::Role;
  const int64_t size = config.hiddenSize;
  const int64_t inner = config.intermediateSize.value_or(4 * size);
  const double divisor = (config.scaleByHeadSize ? std::sqrt(size / config.heads) : 1) *
                         static_cast<double>(config.scaleByLayer ? index + 1 : 1);
  SelfAttention attention(
      {.heads = config.heads, .dropout = config.attentionDropout, .causal = true, .scale = 1 / divisor},
      {named("c_attn", TransposedLinear(size, 3 * size))},
      {named("c_proj", TransposedLinear(size, size)),
       named("resid_dropout", Dropout(config.residualDropout))});
  Sequential feedForward = sequenceOf(
      {named("c_fc", TransposedLinear(size, inner)), named("act", Activation(config.activation)),
       named("c_proj", TransposedLinear(inner, size)), named("dropout", Dropout(config.residualDropout))});
  return {"Gpt2Block",
          /*normFirst=*/true,
          {{{kAttentionNorm, named("ln_1", LayerNorm(size, config.epsilon))},
            {kAttention, named("attn", std::move(attention))},
            {kFeedForwardNorm, named("ln_2", LayerNorm(size, config.epsilon))},
            {kFeedForward, named("mlp", std::move(feedForward))}}}};
}

class Gpt2 : public Module, public Described {
 public:
  explicit Gpt2(const Gpt2Config& config)
      : Module("Gpt2"), Described({config}), maxPositions_(config.maxPositions) {
    requireDivides("GPT-2", config.heads, "heads", config.hiddenSize, "features");
    words_ = registerModel("wte", embeddingLayer(config.vocabularySize, config.hiddenSize));
    positions_ = registerModel("wpe", embeddingLayer(config.maxPositions, config.hiddenSize));
    dropout_ = registerModel("drop", Dropout(config.embeddingDropout));
    Sequential blocks;
    for (int64_t i = 0; i < config.layers; ++i) blocks.append(gpt2Block(config, i));
    blocks_ = registerModel("h", std::move(blocks));
    norm_ = registerModel("ln_f", LayerNorm(config.hiddenSize, config.epsilon));
  }
  LZ_CLONABLE(Gpt2)

  VARPS onForward(const VARPS& inputs) override {
    requireInputs(inputs, 1, 2);
    const VARP& ids = inputs[0];
    requireTokenIds("GPT-2", ids, maxPositions_);
    const VARP words = words_(ids);
    const VARP states = dropout_(words + positions_(arange(ids.size(1))));
    return {norm_(forwardThrough(*blocks_, {states, inputs.size() > 1 ? visibleKeys(inputs[1]) : VARP()}))};
  }

 private:
  int64_t maxPositions_;
  Child<> words_;
  Child<> positions_;
  Child<> dropout_;
  Child<> blocks_;
  Child<> norm_;
};

}  // namespace

ModulePtr gpt2(const Gpt2Config& config) { return std::make_shared<Gpt2>(config); }

}  // namespace lz
