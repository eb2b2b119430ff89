// The vision transformer: an encoder over image patches that normalises before each branch.
#include "lazulite/models/transformers.hpp"
#include "lazulite/nn/init.hpp"
#include "lazulite/ops/elementwise.hpp"
#include "lazulite/ops/reshape.hpp"
#include "train/models/transformer_parts.hpp"
#include "train/nn/layer_checks.hpp"

namespace lz {
namespace {

class VitEmbeddings : public Module {
 public:
  explicit VitEmbeddings(const VitConfig& config) : Module("VitEmbeddings"), imageSize_(config.imageSize) {
    requireAtLeast(1, "ViT", "the patch size", config.patchSize);
    requireAtLeast(config.patchSize, "ViT", "the image size", config.imageSize);
    const int64_t size = config.hiddenSize;
    const int64_t side = config.imageSize / config.patchSize;
    classToken_ = addParameter("cls_token", parameter(firstWeight({1, 1, size})));
    positions_ = addParameter("position_embeddings", parameter(firstWeight({1, 1 + side * side, size})));

    Conv2d projection(config.channels, size, config.patchSize, {.stride = config.patchSize});
    init::normal(projection.weight, 0, kWeightDeviation);
    init::constant(projection.bias, 0);
    Sequential patches;
    patches.append("projection", std::move(projection));
    patches.append("to_tokens", Lambda([](const VARP& x) { return transpose(flatten(x, 2)); }));
    patches_ = registerModel("patch_embeddings", std::move(patches));
    dropout_ = registerModel("dropout", Dropout(config.dropout));
  }
  LZ_CLONABLE(VitEmbeddings)

  VARPS onForward(const VARPS& inputs) override {
    requireInputs(inputs, 1, 1);
    const VARP& images = inputs[0];
    if (images.rank() != 4 || images.size(2) != imageSize_ || images.size(3) != imageSize_) {
      fail<ShapeError>("ViT: images are [batch, channels, ", imageSize_, ", ", imageSize_, "], not ",
                       images.shape());
    }
    return {
        dropout_(concat({expand(classToken_, {images.size(0), -1, -1}), patches_(images)}, 1) + positions_)};
  }

 private:
  int64_t imageSize_;
  Weight classToken_;
  Weight positions_;
  Child<> patches_;
  Child<> dropout_;
};

class VitLayer : public Module {
 public:
  explicit VitLayer(const VitConfig& config) : Module("VitLayer") {
    const int64_t size = config.hiddenSize;
    const auto output = [&](int64_t in) {
      return denseThen(in, size, "dropout", std::make_shared<Dropout>(config.dropout));
    };
    Sequential attention;
    attention.append("attention", SelfAttention({.heads = config.heads, .dropout = config.attentionDropout},
                                                queryKeyValue(size, config.qkvBias)));
    attention.append("output", output(size));
    attention_ = registerModel("attention", std::move(attention));
    intermediate_ = registerModel("intermediate", denseThen(size, config.intermediateSize, "activation",
                                                            std::make_shared<Activation>(config.activation)));
    output_ = registerModel("output", output(config.intermediateSize));
    normBefore_ = registerModel("layernorm_before", LayerNorm(size, config.epsilon));
    normAfter_ = registerModel("layernorm_after", LayerNorm(size, config.epsilon));
  }
  LZ_CLONABLE(VitLayer)

  VARPS onForward(const VARPS& inputs) override {
    requireInputs(inputs, 1, 1);
    const VARP states = inputs[0] + attention_(normBefore_(inputs[0]));
    return {states + output_(intermediate_(normAfter_(states)))};
  }

 private:
  Child<> attention_;
  Child<> intermediate_;
  Child<> output_;
  Child<> normBefore_;
  Child<> normAfter_;
};

class Vit : public Module, public Described {
 public:
  explicit Vit(const VitConfig& config) : Module("Vit"), Described({config}) {
    requireDivides("ViT", config.heads, "heads", config.hiddenSize, "features");
    embeddings_ = registerModel("embeddings", VitEmbeddings(config));
    encoder_ =
        registerModel("encoder", Encoder(config.layers, [&] { return std::make_shared<VitLayer>(config); }));
    norm_ = registerModel("layernorm", LayerNorm(config.hiddenSize, config.epsilon));
    if (config.pooler) pooler_ = registerModel("pooler", pooler(config.hiddenSize));
  }
  LZ_CLONABLE(Vit)

  VARPS onForward(const VARPS& inputs) override {
    requireInputs(inputs, 1, 1);
    VARPS outputs{norm_(encoder_(embeddings_(inputs[0])))};
    if (pooler_) outputs.push_back(pooler_(outputs[0]));
    return outputs;
  }

 private:
  Child<> embeddings_;
  Child<> encoder_;
  Child<> norm_;
  Child<> pooler_;
};

}  // namespace

ModulePtr vit(const VitConfig& config) { return std::make_shared<Vit>(config); }

}  // namespace lz
