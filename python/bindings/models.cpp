// The model definitions.
#include "lazulite/models/convnets.hpp"
#include "lazulite/models/transformers.hpp"
#include "package.hpp"

namespace lz::python {
namespace {

void bindConvnets(Package& package) {
  package.models.def("lenet", leNet, "num_classes"_a = 10, ReleaseGil(), "LeNet, for 1 x 28 x 28 images.");
  for (const int depth : {18, 34, 50, 101, 152}) {
    package.models.def(("resnet" + std::to_string(depth)).c_str(),
                       [depth](int64_t classes) { return resNet(depth, classes); }, "num_classes"_a = 1000,
                       ReleaseGil(), "A ResNet with torchvision's parameter names. Its head is `fc`.");
  }
  for (const auto& [name, make] :
       {std::pair{"mobilenet_v2", &mobileNetV2}, std::pair{"mobilenet_v3_small", &mobileNetV3Small},
        std::pair{"mobilenet_v3_large", &mobileNetV3Large}}) {
    package.models.def(
        name,
        [make](int64_t classes, double width, double dropout) { return make({classes, width, dropout}); },
        "num_classes"_a = 1000, "width_mult"_a = 1.0, "dropout"_a = 0.2, ReleaseGil(),
        "A MobileNet with torchvision's parameter names. Its head is `classifier[-1]`.");
  }
}

void bindTransformers(Package& package) {
  const BertConfig b;
  package.models.def(
      "bert",
      [](int64_t vocabulary, int64_t size, int64_t layers, int64_t heads, int64_t inner,
         const std::string& activation, double dropout, double attentionDropout, int64_t positions,
         int64_t types, double epsilon, std::optional<int64_t> padToken, bool pooler) {
        return bert({vocabulary, size, layers, heads, inner, activation, dropout, attentionDropout, positions,
                     types, epsilon, padToken, pooler});
      },
      py::kw_only(), "vocab_size"_a = b.vocabularySize, "hidden_size"_a = b.hiddenSize,
      "num_hidden_layers"_a = b.layers, "num_attention_heads"_a = b.heads,
      "intermediate_size"_a = b.intermediateSize, "hidden_act"_a = b.activation,
      "hidden_dropout_prob"_a = b.dropout, "attention_probs_dropout_prob"_a = b.attentionDropout,
      "max_position_embeddings"_a = b.maxPositions, "type_vocab_size"_a = b.tokenTypes,
      "layer_norm_eps"_a = b.epsilon, "pad_token_id"_a = b.padToken, "add_pooling_layer"_a = b.pooler,
      ReleaseGil(),
      "BERT. Call it with token ids, then optionally an attention mask and token type ids, by position. It "
      "gives the "
      "last hidden state and, with a pooling layer, that layer's result.");
  const VitConfig v;
  package.models.def(
      "vit",
      [](int64_t size, int64_t layers, int64_t heads, int64_t inner, const std::string& activation,
         double dropout, double attentionDropout, double epsilon, int64_t imageSize, int64_t patchSize,
         int64_t channels, bool bias, bool pooler) {
        return vit({size, layers, heads, inner, activation, dropout, attentionDropout, epsilon, imageSize,
                    patchSize, channels, bias, pooler});
      },
      py::kw_only(), "hidden_size"_a = v.hiddenSize, "num_hidden_layers"_a = v.layers,
      "num_attention_heads"_a = v.heads, "intermediate_size"_a = v.intermediateSize,
      "hidden_act"_a = v.activation, "hidden_dropout_prob"_a = v.dropout,
      "attention_probs_dropout_prob"_a = v.attentionDropout, "layer_norm_eps"_a = v.epsilon,
      "image_size"_a = v.imageSize, "patch_size"_a = v.patchSize, "num_channels"_a = v.channels,
      "qkv_bias"_a = v.qkvBias, "add_pooling_layer"_a = v.pooler, ReleaseGil(),
      "A vision transformer. It gives the last hidden state and, with a pooling layer, that layer's result.");
  const LlamaConfig l;
  for (const auto& [name, make, description] :
       {std::tuple{
            "llama", &llama,
            "Llama. Call it with token ids, then optionally an attention mask and positions, by position."},
        std::tuple{"llama_for_causal_lm", &llamaForCausalLm,
                   "`llama` under `model`, and `lm_head`, which gives logits."}}) {
    package.models.def(
        name,
        [make](int64_t vocabulary, int64_t size, int64_t inner, int64_t layers, int64_t heads,
               std::optional<int64_t> keyHeads, std::optional<int64_t> headSize,
               const std::string& activation, double epsilon, double base, bool bias, double dropout,
               bool tied) {
          return make({vocabulary, size, inner, layers, heads, keyHeads, headSize, activation, epsilon, base,
                       bias, dropout, tied});
        },
        py::kw_only(), "vocab_size"_a, "hidden_size"_a, "intermediate_size"_a, "num_hidden_layers"_a,
        "num_attention_heads"_a, "num_key_value_heads"_a = py::none(), "head_dim"_a = py::none(),
        "hidden_act"_a = l.activation, "rms_norm_eps"_a = l.epsilon, "rope_theta"_a = l.rotaryBase,
        "attention_bias"_a = l.attentionBias, "attention_dropout"_a = l.attentionDropout,
        "tie_word_embeddings"_a = l.tieEmbeddings, ReleaseGil(), description);
  }
}

}  // namespace

void bindModels(Package& package) {
  bindConvnets(package);
  bindTransformers(package);
}

}  // namespace lz::python
