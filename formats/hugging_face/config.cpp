// One list of keys for each family serves both to read its configuration and to write it.
#include "formats/hugging_face/config.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/message.hpp"

namespace lz::hugging_face {
namespace {

using Json = nlohmann::json;

constexpr int64_t kLargestSize = int64_t{1} << 24;
constexpr int64_t kMostLayers = 1024;
constexpr int kDeepestNesting = 64;

Json parseObject(std::string_view text, std::string_view file) {
  // Copying and printing JSON recurse.
  const auto limitDepth = [&](int depth, Json::parse_event_t /*event*/, const Json& /*value*/) {
    if (depth > kDeepestNesting) fail<FileError>(file, " is nested deeper than ", kDeepestNesting, " levels");
    return true;
  };
  try {
    Json json = Json::parse(text, limitDepth);
    if (!json.is_object()) fail<FileError>(file, " does not hold a JSON object");
    return json;
  } catch (const Json::exception& error) {
    fail<FileError>(file, " is not valid JSON: ", error.what());
  }
}

std::string textOf(const Json& json) {
  try {
    return json.dump(2) + "\n";
  } catch (const Json::exception& error) {
    fail("labels and names must be UTF-8: ", error.what());
  }
}

/// Moves settings between a JSON object and variables, in one direction or the other. When it reads, a key
/// that is missing leaves its variable as it is.
class Keys {
 public:
  Keys(Json& json, std::string_view file, bool writes) : json_(json), file_(file), writes_(writes) {}

  bool writes() const { return writes_; }
  bool has(const char* key) const { return json_.contains(key) && !json_[key].is_null(); }
  /// The keys of an object under this one.
  Keys under(const char* key) const {
    if (!writes_ && !json_[key].is_object()) refuse(key, "it must be an object");
    return {json_[key], file_, writes_};
  }

  template <typename T>
  void operator()(const char* key, T& value) const {
    if (writes_) {
      json_[key] = value;
    } else if (json_.contains(key)) {
      try {
        value = json_[key].get<T>();
      } catch (const Json::exception& error) {
        refuse(key, error.what());
      }
    }
  }

  template <typename T>
  void operator()(const char* key, std::optional<T>& value) const {
    if (writes_) {
      json_[key] = value ? Json(*value) : Json();
    } else if (json_.contains(key)) {
      value.reset();
      if (has(key)) (*this)(key, value.emplace());
    }
  }

  /// An integer, a list of them or an optional one, from 1 to `most`.
  template <typename T>
  void size(const char* key, T& value, int64_t most = kLargestSize) const {
    if (!writes_ && has(key)) {
      for (const Json& each : json_[key]) {
        if (!each.is_number_integer() || each < 1 || each > most)
          refuse(key, message("it must be a whole number from 1 to ", most));
      }
    }
    (*this)(key, value);
  }

  /// A size that may be given for both axes of an image.
  void side(const char* key, int64_t& value) const {
    if (!writes_ && has(key) && json_[key].is_array()) {
      if (json_[key].size() != 2 || json_[key][0] != json_[key][1])
        refuse(key, "only squares are implemented");
      json_[key] = Json(json_[key][0]);
    }
    size(key, value);
  }

  /// An option of which one value is implemented.
  void only(const char* key, const Json& implemented) const {
    if (!writes_ && has(key) && json_[key] != implemented) {
      refuse(key, implemented.is_null() ? "that is not implemented"
                                        : "only " + implemented.dump() + " is implemented");
    }
  }

  [[noreturn]] void refuse(const char* key, std::string_view cause) const {
    constexpr size_t kShown = 80;
    fail<FileError>(file_, " has \"", key, "\": ", json_[key].dump(-1, ' ', true).substr(0, kShown), ", but ",
                    cause);
  }

 private:
  Json& json_;
  std::string_view file_;
  bool writes_;
};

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

ImagePreprocessing readPreprocessing(std::string_view text, int64_t channels) {
  constexpr const char* kFile = "preprocessor_config.json";
  Json json = parseObject(text, kFile);
  const Keys keys(json, kFile, false);
  ImagePreprocessing result{.channels = static_cast<int>(channels)};
  const auto readSize = [&](const char* key) {
    if (!keys.has(key)) return;
    const bool isObject = json[key].is_object();
    const Keys holder = isObject ? keys.under(key) : keys;
    const char* both = isObject ? "shortest_edge" : key;
    holder.size(holder.has("height") ? "height" : both, result.height);
    holder.size(holder.has("width") ? "width" : both, result.width);
  };
  readSize("size");
  // ConvNeXt's processor, which ResNets use, crops only below this size.
  constexpr int64_t kLargestCropped = 383;
  double keptShare = 0;
  bool crops = false;
  if (keys.has("crop_pct")) keys("crop_pct", keptShare);
  if (keys.has("do_center_crop")) keys("do_center_crop", crops);
  if (keptShare > 0.01 && result.height <= kLargestCropped) {
    result.resizeTo = static_cast<int64_t>(static_cast<double>(result.height) / keptShare);
  } else if (crops && keys.has("crop_size")) {
    result.resizeTo = result.height;
    readSize("crop_size");
  }

  // Pillow's numbers for its filters.
  int filter = 2;
  keys("resample", filter);
  result.filter = filter == 0   ? ImageFilter::Nearest
                  : filter == 2 ? ImageFilter::Bilinear
                                : ImageFilter::Bicubic;
  bool rescales = true;
  bool normalizes = true;
  double factor = 1.0 / 255;
  keys("do_rescale", rescales);
  keys("do_normalize", normalizes);
  keys("rescale_factor", factor);
  const auto perChannel = [&](const char* key, float unlessNormalized) {
    std::vector<float> values(channels, normalizes ? 0.5F : unlessNormalized);
    if (normalizes && keys.has(key) && json[key].is_number())
      json[key] = std::vector<Json>(channels, json[key]);
    if (normalizes && keys.has(key)) keys(key, values);
    for (float& value : values) value = static_cast<float>(value / (255 * (rescales ? factor : 1)));
    return values;
  };
  result.mean = perChannel("image_mean", 0);
  result.deviation = perChannel("image_std", 1);
  return result;
}

std::map<std::string, std::string> readShardIndex(std::string_view text) {
  constexpr const char* kFile = "model.safetensors.index.json";
  Json json = parseObject(text, kFile);
  std::map<std::string, std::string> files;
  Keys(json, kFile, false)("weight_map", files);
  if (files.empty()) fail<FileError>(kFile, R"( has no "weight_map")");
  return files;
}

std::string writeShardIndex(const std::map<std::string, std::string>& files, size_t totalBytes) {
  return textOf({{"metadata", {{"total_size", totalBytes}}}, {"weight_map", files}});
}

}  // namespace lz::hugging_face
