// One list of keys for each family serves both to read its configuration and to write it.
#include "formats/hugging_face/config.hpp"

#include <algorithm>

#include "core/message.hpp"
#include "formats/hugging_face/json_keys.hpp"

namespace lz::hugging_face {
namespace {

constexpr int64_t kMostLayers = 1024;

template <typename Encoder>
void describeEncoder(const Keys& keys, Encoder& c) {
  keys.size("hidden_size", c.hiddenSize);
  keys.size("num_hidden_layers", c.layers, kMostLayers);
  keys.size("num_attention_heads", c.heads);
  keys.size("intermediate_size", c.intermediateSize);
  keys("hidden_act", c.activation);
  keys("hidden_dropout_prob", c.dropout);
  keys("attention_probs_dropout_prob", c.attentionDropout);
  keys("layer_norm_eps", c.epsilon);
}

template <typename TextModel>
void describeVocabulary(const Keys& keys, TextModel& c) {
  keys.size("vocab_size", c.vocabularySize);
  keys("pad_token_id", c.padToken);
  keys("tie_word_embeddings", c.tieEmbeddings);
  keys.only("add_cross_attention", false);
}

void describe(const Keys& keys, BertConfig& c, Architecture& whole) {
  describeEncoder(keys, c);
  describeVocabulary(keys, c);
  keys.size("max_position_embeddings", c.maxPositions);
  keys.size("type_vocab_size", c.tokenTypes);
  keys("classifier_dropout", whole.headDropout);
  keys.only("position_embedding_type", "absolute");
  keys.only("is_decoder", false);
  keys.only("is_causal", false);
}

void describe(const Keys& keys, DistilBertConfig& c, Architecture& whole) {
  describeVocabulary(keys, c);
  keys.size("dim", c.hiddenSize);
  keys.size("n_layers", c.layers, kMostLayers);
  keys.size("n_heads", c.heads);
  keys.size("hidden_dim", c.intermediateSize);
  keys.size("max_position_embeddings", c.maxPositions);
  keys("activation", c.activation);
  keys("dropout", c.dropout);
  keys("attention_dropout", c.attentionDropout);
  keys.only("is_causal", false);
  if (keys.writes() && !whole.headDropout) return;
  if (whole.task == Task::SequenceClassification) keys("seq_classif_dropout", whole.headDropout);
  if (whole.task == Task::QuestionAnswering) keys("qa_dropout", whole.headDropout);
}

void describe(const Keys& keys, VitConfig& c, Architecture& /*whole*/) {
  describeEncoder(keys, c);
  keys.side("image_size", c.imageSize);
  keys.side("patch_size", c.patchSize);
  keys.size("num_channels", c.channels);
  keys("qkv_bias", c.qkvBias);
  keys.only("head_dim", c.hiddenSize / c.heads);
  keys.only("pooler_act", "tanh");
  keys.only("pooler_output_size", c.hiddenSize);
}

void describe(const Keys& keys, ResNetConfig& c, Architecture& /*whole*/) {
  constexpr size_t kMostStages = 16;
  keys.size("num_channels", c.channels);
  keys.size("embedding_size", c.stemSize);
  keys.size("hidden_sizes", c.sizes);
  keys.size("depths", c.depths, kMostLayers);
  if (c.depths.size() > kMostStages)
    keys.refuse("depths", message("there can be at most ", kMostStages, " stages"));
  keys("hidden_act", c.activation);
  keys("downsample_in_first_stage", c.strideInFirstStage);
  keys("downsample_in_bottleneck", c.strideInFirstConv);
  std::string block = c.bottleneck ? "bottleneck" : "basic";
  keys("layer_type", block);
  if (block != "bottleneck") keys.only("layer_type", "basic");
  c.bottleneck = block == "bottleneck";
}

void describeDecoderHead(const Keys& keys, Architecture& whole) {
  keys.only("is_causal", true);
  if (whole.task != Task::TokenClassification) return;
  if (keys.has("hidden_dropout") && !keys.writes()) keys("hidden_dropout", whole.headDropout);
  if (keys.has("classifier_dropout") || keys.writes()) keys("classifier_dropout", whole.headDropout);
  keys.only("token_classification_bias", true);
}

void describe(const Keys& keys, Gpt2Config& c, Architecture& whole) {
  describeVocabulary(keys, c);
  describeDecoderHead(keys, whole);
  keys.size("n_embd", c.hiddenSize);
  keys.size("n_layer", c.layers, kMostLayers);
  keys.size("n_head", c.heads);
  keys.size("n_inner", c.intermediateSize);
  keys.size("n_positions", c.maxPositions);
  keys("activation_function", c.activation);
  keys("resid_pdrop", c.residualDropout);
  keys("embd_pdrop", c.embeddingDropout);
  keys("attn_pdrop", c.attentionDropout);
  keys("layer_norm_epsilon", c.epsilon);
  keys("scale_attn_weights", c.scaleByHeadSize);
  keys("scale_attn_by_inverse_layer_idx", c.scaleByLayer);
}

void describeRotation(const Keys& keys, LlamaConfig& c) {
  RotaryScaling& scaling = c.rotaryScaling;
  std::string kind = scaling.originalContext ? "llama3" : scaling.factor != 1 ? "linear" : "default";
  const char* kindKey = keys.has("type") && !keys.has("rope_type") ? "type" : "rope_type";
  keys(kindKey, kind);
  keys("rope_theta", c.rotaryBase);
  keys.only("partial_rotary_factor", 1);
  if (kind == "default") return;
  if (kind != "linear" && kind != "llama3")
    keys.refuse(kindKey, R"(only "default", "linear" and "llama3" are implemented)");
  keys("factor", scaling.factor);
  if (kind == "linear") return;
  keys.size("original_max_position_embeddings", scaling.originalContext);
  if (!scaling.originalContext) keys.refuse(kindKey, R"(no "original_max_position_embeddings")");
  keys("low_freq_factor", scaling.lowTurns);
  keys("high_freq_factor", scaling.highTurns);
}

void describe(const Keys& keys, LlamaConfig& c, Architecture& whole) {
  describeVocabulary(keys, c);
  describeDecoderHead(keys, whole);
  keys.size("hidden_size", c.hiddenSize);
  keys.size("num_hidden_layers", c.layers, kMostLayers);
  keys.size("num_attention_heads", c.heads);
  keys.size("num_key_value_heads", c.keyValueHeads);
  keys.size("head_dim", c.headSize);
  keys.size("intermediate_size", c.intermediateSize);
  keys("hidden_act", c.activation);
  keys("rms_norm_eps", c.epsilon);
  keys("attention_bias", c.attentionBias);
  keys("mlp_bias", c.mlpBias);
  keys("attention_dropout", c.attentionDropout);
  keys.only("partial_rotary_factor", 1);
  // transformers 4 has "rope_theta" and "rope_scaling", which 5 still reads, and joins in "rope_parameters".
  keys("rope_theta", c.rotaryBase);
  if (keys.has("rope_scaling") ||
      (keys.writes() && c.rotaryScaling.factor != 1 && !keys.has("rope_parameters"))) {
    describeRotation(keys.under("rope_scaling"), c);
  } else if (keys.has("rope_parameters")) {
    describeRotation(keys.under("rope_parameters"), c);
  }
}

void describe(const Keys& keys, Architecture& architecture) {
  keys.only("quantization_config", nullptr);
  keys.only("auto_map", nullptr);
  keys.only("pruned_heads", Json::object());
  std::visit([&](auto& config) { describe(keys, config, architecture); }, architecture.config);
}

struct Family {
  std::string_view modelType;
  /// How the names of its classes start.
  std::string_view className;
  std::string_view bodyName;
  Architecture defaults;
};

/// In the order of `Architecture::config`.
const std::vector<Family>& families() {
  static const std::vector<Family> kFamilies = {
      {"bert", "Bert", "bert", {BertConfig()}},
      {"distilbert", "DistilBert", "distilbert", {DistilBertConfig()}},
      {"vit", "ViT", "vit", {VitConfig()}},
      {"resnet", "ResNet", "resnet", {ResNetConfig()}},
      {"gpt2", "GPT2", "transformer", {Gpt2Config()}},
      {"llama", "Llama", "model", {LlamaConfig()}}};
  return kFamilies;
}

const Family& familyIn(const Keys& keys) {
  if (!keys.has("model_type")) fail<FileError>(R"(config.json has no "model_type")");
  std::string modelType;
  keys("model_type", modelType);
  std::string known;
  for (const Family& family : families()) {
    if (family.modelType == modelType) return family;
    known += message(known.empty() ? "" : ", ", family.modelType);
  }
  keys.refuse("model_type", message("the families that load are ", known, ". Export other models to ONNX"));
}

std::string classOf(const Family& family, Task task) {
  if (task == Task::Features) return message(family.className, "Model");
  if (task == Task::CausalLm && family.modelType == "gpt2") return "GPT2LMHeadModel";
  return message(family.className, "For", nameOf(task));
}

Task taskIn(const Keys& keys, const Family& family) {
  std::vector<std::string> classes;
  if (keys.has("architectures")) keys("architectures", classes);
  if (classes.empty()) return Task::Features;
  for (int task = 0; task <= static_cast<int>(Task::ImageClassification); ++task) {
    if (classOf(family, static_cast<Task>(task)) == classes[0]) return static_cast<Task>(task);
  }
  keys.refuse(
      "architectures",
      "that head is not implemented. Choose a task with loadHuggingFace (in Python, load_hugging_face)");
}

std::vector<std::string> labelsIn(const Keys& keys) {
  std::map<std::string, std::string> byNumber;
  if (keys.has("id2label")) keys("id2label", byNumber);
  int64_t count = byNumber.empty() ? 2 : std::ssize(byNumber);
  if (byNumber.empty()) keys.size("num_labels", count, int64_t{1} << 20);
  std::vector<std::string> labels = numberedLabels(count);
  for (int64_t i = 0; i < count; ++i) {
    if (const auto found = byNumber.find(message(i)); found != byNumber.end()) labels[i] = found->second;
  }
  return labels;
}

}  // namespace

Config readConfig(std::string_view text, std::optional<Task> task) {
  Json json = parseObject(text, "config.json");
  const Keys keys(json, "config.json", false);
  const Family& family = familyIn(keys);
  Config config{family.defaults, labelsIn(keys)};
  config.architecture.task = task ? *task : taskIn(keys, family);
  config.architecture.labels = std::ssize(config.labels);
  describe(keys, config.architecture);
  return config;
}

std::string writeConfig(const Config& config, std::string_view original) {
  Json json = original.empty() ? Json::object() : parseObject(original, "config.json");
  Architecture architecture = config.architecture;
  const Family& family = families()[architecture.config.index()];
  describe(Keys(json, "config.json", true), architecture);
  json["model_type"] = family.modelType;
  json["architectures"] = Json::array({classOf(family, architecture.task)});
  json["dtype"] = "float32";
  for (const char* stale : {"torch_dtype", "num_labels", "id2label", "label2id"}) json.erase(stale);
  for (size_t i = 0; i < config.labels.size(); ++i) {
    json["id2label"][message(i)] = config.labels[i];
    json["label2id"][config.labels[i]] = i;
  }
  return textOf(json);
}

std::string bodyPrefixOf(const Architecture& architecture) {
  return message(families()[architecture.config.index()].bodyName, ".");
}

std::vector<std::string> numberedLabels(int64_t count) {
  std::vector<std::string> labels(count);
  for (int64_t i = 0; i < count; ++i) labels[i] = message("LABEL_", i);
  return labels;
}

std::vector<std::string> readClassNames(std::string_view text) {
  try {
    return Json::parse(text).get<std::vector<std::string>>();
  } catch (const Json::exception&) {
    return {};
  }
}

}  // namespace lz::hugging_face
