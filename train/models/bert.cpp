// BERT: a transformer encoder that normalises after each residual sum.
#include "core/message.hpp"
#include "lazulite/models/transformers.hpp"
#include "lazulite/ops/creation.hpp"
#include "lazulite/ops/elementwise.hpp"
#include "train/models/transformer_parts.hpp"

namespace lz {
namespace {

/// Inputs: token ids, and token type ids or an empty variable.
class BertEmbeddings : public Module {
 public:
  explicit BertEmbeddings(const BertConfig& config)
      : Module("BertEmbeddings"), maxPositions_(config.maxPositions) {
    const int64_t size = config.hiddenSize;
    words_ = registerModel("word_embeddings", embeddingLayer(config.vocabularySize, size, config.padToken));
    positions_ = registerModel("position_embeddings", embeddingLayer(config.maxPositions, size));
    types_ = registerModel("token_type_embeddings", embeddingLayer(config.tokenTypes, size));
    norm_ = registerModel("LayerNorm", LayerNorm(size, config.epsilon));
    dropout_ = registerModel("dropout", Dropout(config.dropout));
  }
  LZ_CLONABLE(BertEmbeddings)

  VARPS onForward(const VARPS& inputs) override {
    requireInputs(inputs, 1, 2);
    const VARP& ids = inputs[0];
    requireTokenIds("BERT", ids);
    if (ids.size(1) > maxPositions_) {
      fail<ShapeError>("BERT: the input has ", ids.size(1), " tokens but the model has ", maxPositions_,
                       " positions");
    }
    const VARP types = inputs.size() > 1 && inputs[1] ? inputs[1] : zeros({1}, DType::Int64);
    return {dropout_(norm_(words_(ids) + types_(types) + positions_(arange(ids.size(1)))))};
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
        self_(registerModel("self",
                            SelfAttention(config.hiddenSize, config.heads, config.attentionDropout, true))),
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

class Bert : public Module {
 public:
  explicit Bert(const BertConfig& config) : Module("Bert") {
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

}  // namespace

ModulePtr bert(const BertConfig& config) { return std::make_shared<Bert>(config); }

}  // namespace lz
