// Llama: a causal decoder with RMS norms, rotary positions, grouped queries and gated feed-forward layers.
#include "lazulite/models/transformers.hpp"
#include "lazulite/ops/attention.hpp"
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

/// Inputs: the states, the cosines and the sines of their positions, and optionally a mask.
class LlamaAttention : public Module {
 public:
  explicit LlamaAttention(const LlamaConfig& config)
      : Module("LlamaAttention"),
        heads_(config.heads),
        keyHeads_(config.keyValueHeads.value_or(config.heads)),
        dropout_(config.attentionDropout) {
    requireDivides("Llama", keyHeads_, "key-value heads", heads_, "heads");
    const int64_t size = config.hiddenSize;
    const int64_t headSize = headSizeOf(config);
    query_ = registerModel("q_proj", denseLayer(size, heads_ * headSize, config.attentionBias));
    key_ = registerModel("k_proj", denseLayer(size, keyHeads_ * headSize, config.attentionBias));
    value_ = registerModel("v_proj", denseLayer(size, keyHeads_ * headSize, config.attentionBias));
    output_ = registerModel("o_proj", denseLayer(heads_ * headSize, size, config.attentionBias));
  }
  LZ_CLONABLE(LlamaAttention)

  VARPS onForward(const VARPS& inputs) override {
    requireInputs(inputs, 3, 4);
    const VARP query = rotary(splitHeads(query_(inputs[0]), heads_), inputs[1], inputs[2]);
    const VARP key = rotary(splitHeads(key_(inputs[0]), keyHeads_), inputs[1], inputs[2]);
    const VARP value = splitHeads(value_(inputs[0]), keyHeads_);
    const VARP mask = inputs.size() > 3 ? inputs[3] : VARP();
    return {output_(joinHeads(
        attention(query, key, value,
                  {.mask = mask, .causal = true, .dropout = dropout_, .training = getIsTraining()})))};
  }

 private:
  int64_t heads_;
  int64_t keyHeads_;
  double dropout_;
  Child<> query_;
  Child<> key_;
  Child<> value_;
  Child<> output_;
};

class LlamaMlp : public Module {
 public:
  explicit LlamaMlp(const LlamaConfig& config)
      : Module("LlamaMlp"),
        gate_(registerModel("gate_proj", denseLayer(config.hiddenSize, config.intermediateSize, false))),
        up_(registerModel("up_proj", denseLayer(config.hiddenSize, config.intermediateSize, false))),
        down_(registerModel("down_proj", denseLayer(config.intermediateSize, config.hiddenSize, false))),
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

/// Takes its attention's inputs.
class LlamaLayer : public Module {
 public:
  explicit LlamaLayer(const LlamaConfig& config)
      : Module("LlamaLayer"),
        attention_(registerModel("self_attn", LlamaAttention(config))),
        mlp_(registerModel("mlp", LlamaMlp(config))),
        attentionNorm_(registerModel("input_layernorm", RMSNorm(config.hiddenSize, config.epsilon))),
        mlpNorm_(registerModel("post_attention_layernorm", RMSNorm(config.hiddenSize, config.epsilon))) {}
  LZ_CLONABLE(LlamaLayer)

  VARPS onForward(const VARPS& inputs) override {
    requireInputs(inputs, 3, 4);
    VARPS normalised = inputs;
    normalised[0] = attentionNorm_(inputs[0]);
    const VARP states = inputs[0] + attention_(normalised).at(0);
    return {states + mlp_(mlpNorm_(states))};
  }

 private:
  Child<> attention_;
  Child<> mlp_;
  Child<> attentionNorm_;
  Child<> mlpNorm_;
};

class Llama : public Module {
 public:
  explicit Llama(const LlamaConfig& config)
      : Module("Llama"), headSize_(headSizeOf(config)), rotaryBase_(config.rotaryBase) {
    embeddings_ = registerModel("embed_tokens", embeddingLayer(config.vocabularySize, config.hiddenSize));
    Sequential layers;
    for (int64_t i = 0; i < config.layers; ++i) layers.append(LlamaLayer(config));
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
    const VARP angles = rotaryAngles(positions, headSize_, rotaryBase_);
    return {norm_(forwardThrough(*layers_, {states, cast(cos(angles), states.dtype()),
                                            cast(sin(angles), states.dtype()), visibleKeys(given[1])}))};
  }

 private:
  int64_t headSize_;
  double rotaryBase_;
  Child<> embeddings_;
  Child<> layers_;
  Child<> norm_;
};

}  // namespace

ModulePtr llama(const LlamaConfig& config) { return std::make_shared<Llama>(config); }

ModulePtr llamaForCausalLm(const LlamaConfig& config) {
  auto model = std::make_shared<Sequential>();
  model->setType("LlamaForCausalLm");
  model->append("model", llama(config));
  model->append("lm_head",
                denseLayer(config.hiddenSize, config.tieEmbeddings ? 0 : config.vocabularySize, false));
  if (config.tieEmbeddings)
    model->setParameter("lm_head.weight", model->variable("model.embed_tokens.weight"));
  return model;
}

}  // namespace lz
