// BERT and DistilBERT: transformer encoders that normalise after each residual sum.
#include "lazulite/models/transformers.hpp"
#include "lazulite/ops/creation.hpp"
#include "lazulite/ops/elementwise.hpp"
#include "train/models/transformer_parts.hpp"
#include "train/nn/layer_checks.hpp"

namespace lz {
namespace {

/// Inputs: token ids, and token type ids or an empty variable.
class BertEmbeddings : public Module {
 public:
  explicit BertEmbeddings(const BertConfig& config)
      : Module("BertEmbeddings"), maxPositions_(config.maxPositions) {
    const int64_t size = config.hiddenSize;
    requireDivides("BERT", config.heads, "heads", size, "features");
    words_ = registerModel("word_embeddings", embeddingLayer(config.vocabularySize, size, config.padToken));
    positions_ = registerModel("position_embeddings", embeddingLayer(config.maxPositions, size));
    if (config.tokenTypes != 0)
      types_ = registerModel("token_type_embeddings", embeddingLayer(config.tokenTypes, size));
    norm_ = registerModel("LayerNorm", LayerNorm(size, config.epsilon));
    dropout_ = registerModel("dropout", Dropout(config.dropout));
  }
  LZ_CLONABLE(BertEmbeddings)

  VARPS onForward(const VARPS& inputs) override {
    requireInputs(inputs, 1, 2);
    const VARP& ids = inputs[0];
    requireTokenIds("BERT", ids, maxPositions_);
    VARP states = words_(ids);
    if (types_)
      states = states + types_(inputs.size() > 1 && inputs[1] ? inputs[1] : zeros({1}, DType::Int64));
    return {dropout_(norm_(states + positions_(arange(ids.size(1)))))};
  }

 private:
  int64_t maxPositions_;
  Child<> words_;
  Child<> positions_;
  Child<> types_;
  Child<> norm_;
  Child<> dropout_;
};

/// Inputs: a branch's result, and the states that it is added to.
class BertOutput : public Module {
 public:
  BertOutput(int64_t in, const BertConfig& config)
      : Module("BertOutput"),
        dense_(registerModel("dense", denseLayer(in, config.hiddenSize))),
        norm_(registerModel("LayerNorm", LayerNorm(config.hiddenSize, config.epsilon))),
        dropout_(registerModel("dropout", Dropout(config.dropout))) {}
  LZ_CLONABLE(BertOutput)

  VARPS onForward(const VARPS& inputs) override {
    requireInputs(inputs, 2, 2);
    return {norm_(dropout_(dense_(inputs[0])) + inputs[1])};
  }

 private:
  Child<> dense_;
  Child<> norm_;
  Child<> dropout_;
};

class BertAttention : public Module {
 public:
  explicit BertAttention(const BertConfig& config)
      : Module("BertAttention"),
        self_(registerModel("self", SelfAttention({.heads = config.heads, .dropout = config.attentionDropout},
                                                  queryKeyValue(config.hiddenSize, true)))),
        output_(registerModel("output", BertOutput(config.hiddenSize, config))) {}
  LZ_CLONABLE(BertAttention)

  VARPS onForward(const VARPS& inputs) override { return output_({self_(inputs).at(0), inputs[0]}); }

 private:
  Child<> self_;
  Child<> output_;
};

class BertLayer : public Module {
 public:
  explicit BertLayer(const BertConfig& config)
      : Module("BertLayer"),
        attention_(registerModel("attention", BertAttention(config))),
        intermediate_(
            registerModel("intermediate", denseThen(config.hiddenSize, config.intermediateSize, "activation",
                                                    std::make_shared<Activation>(config.activation)))),
        output_(registerModel("output", BertOutput(config.intermediateSize, config))) {}
  LZ_CLONABLE(BertLayer)

  VARPS onForward(const VARPS& inputs) override {
    const VARP states = attention_(inputs).at(0);
    return output_({intermediate_(states), states});
  }

 private:
  Child<> attention_;
  Child<> intermediate_;
  Child<> output_;
};

class Bert : public Module, public Described {
 public:
  explicit Bert(const BertConfig& config) : Module("Bert"), Described({config}) {
    embeddings_ = registerModel("embeddings", BertEmbeddings(config));
    encoder_ =
        registerModel("encoder", Encoder(config.layers, [&] { return std::make_shared<BertLayer>(config); }));
    if (config.pooler) pooler_ = registerModel("pooler", pooler(config.hiddenSize));
  }
  LZ_CLONABLE(Bert)

  VARPS onForward(const VARPS& inputs) override {
    requireInputs(inputs, 1, 3);
    VARPS given = inputs;
    given.resize(3);
    VARPS outputs = encoder_({embeddings_({given[0], given[2]}).at(0), visibleKeys(given[1])});
    if (pooler_) outputs.push_back(pooler_(outputs.at(0)));
    return outputs;
  }

 private:
  Child<> embeddings_;
  Child<> encoder_;
  Child<> pooler_;
};

ModulePtr distilBertLayer(const DistilBertConfig& config) {
  using enum ResidualBlock::Role;
  const int64_t size = config.hiddenSize;
  const double epsilon = BertConfig().epsilon;
  SelfAttention attention({.heads = config.heads, .dropout = config.attentionDropout},
                          queryKeyValue(size, true, {"q_lin", "k_lin", "v_lin"}),
                          {named("out_lin", denseLayer(size, size))});
  Sequential feedForward = sequenceOf({named("lin1", denseLayer(size, config.intermediateSize)),
                                       named("activation", Activation(config.activation)),
                                       named("lin2", denseLayer(config.intermediateSize, size)),
                                       named("dropout", Dropout(config.dropout))});
  return std::make_shared<ResidualBlock>(
      ResidualBlock("DistilBertLayer", /*normFirst=*/false,
                    {{{kAttention, named("attention", std::move(attention))},
                      {kAttentionNorm, named("sa_layer_norm", LayerNorm(size, epsilon))},
                      {kFeedForward, named("ffn", std::move(feedForward))},
                      {kFeedForwardNorm, named("output_layer_norm", LayerNorm(size, epsilon))}}}));
}

class DistilBert : public Module, public Described {
 public:
  explicit DistilBert(const DistilBertConfig& config) : Module("DistilBert"), Described({config}) {
    embeddings_ = registerModel("embeddings", BertEmbeddings({.vocabularySize = config.vocabularySize,
                                                              .hiddenSize = config.hiddenSize,
                                                              .heads = config.heads,
                                                              .dropout = config.dropout,
                                                              .maxPositions = config.maxPositions,
                                                              .tokenTypes = 0,
                                                              .padToken = config.padToken}));
    encoder_ = registerModel("transformer", Encoder(config.layers, [&] { return distilBertLayer(config); }));
  }
  LZ_CLONABLE(DistilBert)

  VARPS onForward(const VARPS& inputs) override {
    requireInputs(inputs, 1, 2);
    return encoder_({embeddings_(inputs[0]), inputs.size() > 1 ? visibleKeys(inputs[1]) : VARP()});
  }

 private:
  Child<> embeddings_;
  Child<> encoder_;
};

}  // namespace

ModulePtr bert(const BertConfig& config) { return std::make_shared<Bert>(config); }

ModulePtr distilBert(const DistilBertConfig& config) { return std::make_shared<DistilBert>(config); }

}  // namespace lz
