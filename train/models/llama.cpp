// Llama: a causal decoder with RMS norms, rotary positions, grouped queries and gated feed-forward layers.
#include <algorithm>
#include <numbers>

#include "lazulite/ops/creation.hpp"
#include "lazulite/ops/elementwise.hpp"
#include "lazulite/ops/reshape.hpp"
#include "train/models/transformer_parts.hpp"
#include "train/nn/layer_checks.hpp"

namespace lz {
namespace {

int64_t headSizeOf(const LlamaConfig& config) {
  if (config.headSize) return *config.headSize;
  requireDivides("Llama", config.heads, "heads", config.hiddenSize, "features");
  return config.hiddenSize / config.heads;
}

/// For each frequency, what multiplies it. Empty if that is 1 throughout.
Tensor rotarySlowdown(const LlamaConfig& config) {
  const RotaryScaling& scaling = config.rotaryScaling;
  if (scaling.factor == 1) return {};
  if (!(scaling.factor > 0 && scaling.lowTurns < scaling.highTurns)) {
    fail("Llama: rotary scaling needs a positive factor, and its low limit below its high one");
  }
  Tensor factors = rotaryAngles(scalar(1), headSizeOf(config), config.rotaryBase).read();
  for (float& each : factors.mutableValues<float>()) {
    const double turns =
        static_cast<double>(scaling.originalContext.value_or(0)) * each / (2 * std::numbers::pi);
    const double kept =
        scaling.originalContext
            ? std::clamp((turns - scaling.lowTurns) / (scaling.highTurns - scaling.lowTurns), 0.0, 1.0)
            : 0;
    each = static_cast<float>(kept + (1 - kept) / scaling.factor);
  }
  return factors;
}

SelfAttention llamaAttention(const LlamaConfig& config) {
  const int64_t keyHeads = config.keyValueHeads.value_or(config.heads);
  const int64_t size = config.hiddenSize;
  const int64_t headSize = headSizeOf(config);
  const auto dense = [&](const char* name, int64_t in, int64_t out) {
    return named(name, denseLayer(in, out, config.attentionBias));
  };
  const Layers projections = {dense("q_proj", size, config.heads * headSize),
                              dense("k_proj", size, keyHeads * headSize),
                              dense("v_proj", size, keyHeads * headSize)};
  return {{.heads = config.heads, .keyHeads = keyHeads, .dropout = config.attentionDropout, .causal = true},
          projections,
          {dense("o_proj", config.heads * headSize, size)}};
}

class LlamaMlp : public Module {
 public:
  explicit LlamaMlp(const LlamaConfig& config)
      : Module("LlamaMlp"),
        gate_(registerModel("gate_proj",
                            denseLayer(config.hiddenSize, config.intermediateSize, config.mlpBias))),
        up_(registerModel("up_proj", denseLayer(config.hiddenSize, config.intermediateSize, config.mlpBias))),
        down_(registerModel("down_proj",
                            denseLayer(config.intermediateSize, config.hiddenSize, config.mlpBias))),
        activation_(registerModel("act_fn", Activation(config.activation))) {}
  LZ_CLONABLE(LlamaMlp)

  VARPS onForward(const VARPS& inputs) override {
    requireInputs(inputs, 1, 1);
    const VARP gate = activation_(gate_(inputs[0]));
    return {down_(gate * up_(inputs[0]))};
  }

 private:
  Child<> gate_;
  Child<> up_;
  Child<> down_;
  Child<> activation_;
};

ResidualBlock llamaLayer(const LlamaConfig& config) {
  using enum ResidualBlock::Role;
  return {
      "LlamaLayer",
      /*normFirst=*/true,
      {{{kAttention, named("self_attn", llamaAttention(config))},
        {kFeedForward, named("mlp", LlamaMlp(config))},
        {kAttentionNorm, named("input_layernorm", RMSNorm(config.hiddenSize, config.epsilon))},
        {kFeedForwardNorm, named("post_attention_layernorm", RMSNorm(config.hiddenSize, config.epsilon))}}}};
}

class Llama : public Module, public Described {
 public:
  explicit Llama(const LlamaConfig& config)
      : Module("Llama"),
        Described({config}),
        headSize_(headSizeOf(config)),
        rotaryBase_(config.rotaryBase),
        slowdown_(rotarySlowdown(config)) {
    embeddings_ = registerModel("embed_tokens",
                                embeddingLayer(config.vocabularySize, config.hiddenSize, config.padToken));
    Sequential layers;
    for (int64_t i = 0; i < config.layers; ++i) layers.append(llamaLayer(config));
    layers_ = registerModel("layers", std::move(layers));
    norm_ = registerModel("norm", RMSNorm(config.hiddenSize, config.epsilon));
  }
  LZ_CLONABLE(Llama)

  VARPS onForward(const VARPS& inputs) override {
    requireInputs(inputs, 1, 3);
    VARPS given = inputs;
    given.resize(3);
    requireTokenIds("Llama", given[0]);
    const VARP states = embeddings_(given[0]);
    const VARP positions = given[2] ? unsqueeze(given[2], {-2}) : arange(given[0].size(1));
    VARP angles = rotaryAngles(positions, headSize_, rotaryBase_);
    if (slowdown_) angles = angles * constant(slowdown_);
    return {norm_(forwardThrough(*layers_, {states, visibleKeys(given[1]), cast(cos(angles), states.dtype()),
                                            cast(sin(angles), states.dtype())}))};
  }

 private:
  int64_t headSize_;
  double rotaryBase_;
  Tensor slowdown_;
  Child<> embeddings_;
  Child<> layers_;
  Child<> norm_;
};

}  // namespace

ModulePtr llama(const LlamaConfig& config) { return std::make_shared<Llama>(config); }

ModulePtr llamaForCausalLm(const LlamaConfig& config) { return buildModel({config, Task::CausalLm}); }

}  // namespace lz
