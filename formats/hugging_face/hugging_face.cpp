// Builds the model that config.json describes, traces it, and matches its parameters with the stored ones.
#include "lazulite/hugging_face.hpp"

#include <algorithm>
#include <cstring>

#include "core/message.hpp"
#include "express/tracing/trace_at_sizes.hpp"
#include "formats/hugging_face/carried_files.hpp"
#include "formats/hugging_face/config.hpp"
#include "formats/hugging_face/folder_files.hpp"
#include "formats/hugging_face/hugging_face_format.hpp"
#include "lazulite/random_state.hpp"
#include "train/models/transformer_parts.hpp"
#include "train/weights/narrowing.hpp"

namespace lz {
namespace {

using namespace hugging_face;
namespace fs = std::filesystem;
using Metadata = std::map<std::string, std::string>;

constexpr size_t kUsualShardBytes = 5'000'000'000;
constexpr std::string_view kCompanionFiles[] = {kGenerationFile, kPreprocessorFile};
constexpr std::string_view kTokenizerFiles[] = {kTokenizerFile, kTokenizerConfigFile, kChatTemplateFile};

bool classifies(Task task) {
  return task == Task::SequenceClassification || task == Task::TokenClassification ||
         task == Task::ImageClassification;
}

/// A body's pooler is left out where the weights have none.
void choosePooler(Architecture& architecture, const TensorMap& tensors) {
  const bool has = tensors.contains("pooler.dense.weight") ||
                   tensors.contains(bodyPrefixOf(architecture) + "pooler.dense.weight");
  if (auto* text = std::get_if<BertConfig>(&architecture.config)) text->pooler = has;
  if (auto* image = std::get_if<VitConfig>(&architecture.config)) image->pooler = has;
}

/// The model without the values of its weights. The random state is left as it was.
ModulePtr skeletonOf(const Architecture& architecture) {
  const WithoutFirstWeights blank;
  const RandomState random = randomState();
  try {
    ModulePtr model = buildModel(architecture);
    setRandomState(random);
    return model;
  } catch (const std::bad_alloc&) {
    fail<FileError>("config.json describes a model that does not fit in memory");
  }
}

/// The input's shape, or nothing for a model of text.
std::optional<Shape> imageShapeOf(const Architecture& architecture) {
  if (const auto* vit = std::get_if<VitConfig>(&architecture.config))
    return Shape{kFree, vit->channels, vit->imageSize, vit->imageSize};
  if (const auto* net = std::get_if<ResNetConfig>(&architecture.config))
    return Shape{kFree, net->channels, kFree, kFree};
  return {};
}

/// The model's graph, with the inputs and outputs that transformers has.
Model graphOf(const Architecture& architecture) {
  Metadata metadata;
  VARPS inputs;
  std::vector<Shape> examples = textShapesToTrace();
  if (const std::optional<Shape> shape = imageShapeOf(architecture)) {
    examples = {{5, kFree, 64, 96}, {7, kFree, 160, 64}, {13, kFree, 96, 224}};
    inputs = {input(*shape, DType::Float32, "pixel_values")};
    metadata["lazulite.axes.pixel_values"] = "batch,,height,width";
  } else {
    const auto declare = [&](const std::string& name, const char* unlessGiven) {
      inputs.push_back(input({kFree, kFree}, DType::Int64, name));
      metadata["lazulite.axes." + name] = "batch,tokens";
      if (unlessGiven) metadata["lazulite.default." + name] = unlessGiven;
    };
    declare("input_ids", nullptr);
    declare("attention_mask", "1");
    if (std::holds_alternative<BertConfig>(architecture.config)) declare("token_type_ids", "0");
  }
  const ModulePtr skeleton = skeletonOf(architecture);
  Model model = traceAtSizes(*skeleton, inputs, examples);
  model.name = skeleton->type();
  model.metadata = std::move(metadata);
  using Names = std::vector<std::string>;
  Names outputs = architecture.task == Task::Features            ? Names{"last_hidden_state", "pooler_output"}
                  : architecture.task == Task::QuestionAnswering ? Names{"start_logits", "end_logits"}
                                                                 : Names{"logits"};
  outputs.resize(model.outputNames.size());
  renameOutputs(model, outputs);
  return model;
}

/// What transformers stores beside the weights, or keeps for a use that these models do not have.
bool isBookkeeping(std::string_view name) {
  constexpr std::string_view kEndings[] = {"position_ids",      "token_type_ids", ".attn.bias",
                                           ".attn.masked_bias", ".inv_freq",      "num_batches_tracked",
                                           "mask_token"};
  return std::any_of(std::begin(kEndings), std::end(kEndings),
                     [&](auto ending) { return name.ends_with(ending); });
}

/// Stored tensors under the names that they have in a model with a head.
class StoredTensors {
 public:
  StoredTensors(const TensorMap& stored, const Architecture& architecture)
      : prefix_(bodyPrefixOf(architecture)), wantsHead_(architecture.task != Task::Features) {
    const bool hasHead = std::any_of(stored.begin(), stored.end(),
                                     [&](const auto& each) { return each.first.starts_with(prefix_); });
    for (const auto& [storedName, tensor] : stored) {
      std::string name = hasHead || storedName.starts_with("lm_head.") ? storedName : prefix_ + storedName;
      if (name.ends_with("LayerNorm.gamma")) name.replace(name.rfind('.'), std::string::npos, ".weight");
      if (name.ends_with("LayerNorm.beta")) name.replace(name.rfind('.'), std::string::npos, ".bias");
      if (!isBookkeeping(name)) tensors_[name] = tensor;
    }
    // transformers 4 ties these two whatever the configuration says, and stores one.
    if (const auto bias = tensors_.find("cls.predictions.bias"); bias != tensors_.end()) {
      tensors_.emplace("cls.predictions.decoder.bias", bias->second);
    }
  }

  /// Whether a new task may lack it.
  bool isOfHead(const std::string& name) const {
    return !fullName(name).starts_with(prefix_) || fullName(name).starts_with(prefix_ + "pooler.");
  }

  /// Empty if none of the slot's names is stored.
  Tensor take(const ModelSlot& slot) {
    Tensor found = take(slot.name);
    for (const std::string& alias : slot.aliases) {
      const Tensor other = take(alias);
      if (!found) found = other;
      if (other &&
          (other.type() != found.type() || std::memcmp(other.data(), found.data(), other.bytes()) != 0)) {
        fail<FileError>("config.json ties \"", alias, "\" to \"", slot.name,
                        "\", but the stored tensors differ; set \"tie_word_embeddings\" to false");
      }
    }
    return found;
  }

  /// Other heads may be left over, but a weight of the body is a part that the result would lack.
  void requireBodyTaken() const {
    for (const auto& [name, tensor] : tensors_) {
      if (name.starts_with(prefix_) && !name.starts_with(prefix_ + "pooler.")) {
        fail<FileError>("the weights have \"", name, "\", for which the model of config.json has no place");
      }
    }
  }

 private:
  std::string fullName(const std::string& name) const { return wantsHead_ ? name : prefix_ + name; }

  Tensor take(const std::string& name) {
    auto found = tensors_.extract(fullName(name));
    return found ? found.mapped() : Tensor();
  }

  std::string prefix_;
  bool wantsHead_;
  TensorMap tensors_;
};

/// The stored tensor of each slot, by its name. Where a head may be new, it lacks those that do not fit.
TensorMap matchWeights(const std::vector<ModelSlot>& slots, StoredTensors stored, bool headMayBeNew) {
  TensorMap matched;
  for (const ModelSlot& slot : slots) {
    const Tensor tensor = stored.take(slot);
    const Shape shape = slot.value.shape();
    if (tensor && tensor.shape() == shape && isFloating(tensor.dtype())) {
      matched.emplace(slot.name, tensor);
    } else if (headMayBeNew && stored.isOfHead(slot.name)) {
      continue;
    } else if (tensor) {
      fail<FileError>("the weight \"", slot.name, "\" is ", tensor.type(),
                      ", but config.json needs floats of shape ", shape);
    } else {
      fail<FileError>("the weights lack \"", slot.name, "\"",
                      stored.isOfHead(slot.name)
                          ? ". For a new head, give a task to loadHuggingFace (in Python, load_hugging_face)"
                          : "");
    }
  }
  stored.requireBodyTaken();
  return matched;
}

void fill(const VARP& slot, const Tensor& stored) {
  slot.write(stored.to(slot.dtype()));
  if (stored.dtype() != slot.dtype()) dropResidentPages(stored);
}

/// Adds the class names and the preprocessing that the folder's files, which `metadata` carries, give.
/// A preprocessing that is there already stays.
void describeClassifier(const Config& config, Metadata& metadata) {
  if (!classifies(config.architecture.task)) return;
  const std::optional<Shape> image = imageShapeOf(config.architecture);
  const std::string* file = carriedFile(metadata, kPreprocessorFile);
  const bool hasSteps = image && file != nullptr;
  Metadata entries = classifierMetadata(
      config.labels, hasSteps ? readPreprocessing(*file, (*image)[1]) : ImagePreprocessing());
  metadata["class_names"] = entries["class_names"];
  if (hasSteps) metadata.merge(entries);
}

Metadata metadataOf(const fs::path& folder, const Config& config, std::string_view configText,
                    Metadata stored) {
  stored.erase("format");
  stored[message(kCarried, kConfigFile)] = writeConfig(config, configText);
  for (const std::string_view name : kCompanionFiles) {
    if (std::optional<std::string> text = readText(folder, name))
      stored[message(kCarried, name)] = *std::move(text);
  }
  for (const std::string_view name : kTokenizerFiles) {
    if (isOwnFile(folder, name)) stored[message(kCarried, name)] = readText(folder, name).value_or("");
  }
  describeClassifier(config, stored);
  return stored;
}

/// What goes with the weights: the entries that the folder's other files do not give back.
Metadata metadataToStore(Metadata metadata, const Config& config) {
  Metadata given = metadata;
  std::erase_if(given, [](const auto& entry) { return !entry.first.starts_with(kCarried); });
  describeClassifier(config, given);
  std::erase_if(metadata, [&](const auto& entry) {
    const auto& [key, value] = entry;
    return key.starts_with("lazulite.") ||
           (given.contains(key) && (given[key] == value || key == "class_names"));
  });
  metadata["format"] = "pt";
  return metadata;
}

std::shared_ptr<PipelineModule> loadFolder(const fs::path& folder, const HuggingFaceOptions& options) {
  const std::optional<std::string> configText = readText(folder, kConfigFile);
  if (!configText) fail<FileError>("it is not a Hugging Face folder, which has a ", kConfigFile);
  Config config = readConfig(*configText, options.task);
  Architecture& architecture = config.architecture;
  if (!options.labels.empty()) {
    if (!classifies(architecture.task))
      fail("the task ", nameOf(architecture.task), " has no labels; give a task that has");
    config.labels = options.labels;
    architecture.labels = std::ssize(config.labels);
  }
  Weights weights = readWeights(folder);
  choosePooler(architecture, weights.tensors);

  Model model = graphOf(architecture);
  model.metadata.merge(metadataOf(folder, config, *configText, weights.metadata));
  TensorMap matched =
      matchWeights(model.slots, {weights.tensors, architecture}, options.task || !options.labels.empty());
  // The vectors of a new head have their first values already.
  for (const ModelSlot& slot : model.slots) {
    if (!matched.contains(slot.name) && slot.value.rank() > 1)
      slot.value.write(firstWeight(slot.value.shape()));
  }
  auto module = std::make_shared<PipelineModule>(std::move(model));
  if (options.narrow) narrowWeights(*module, *options.narrow, matched);
  for (const auto& [name, tensor] : matched) fill(module->variable(name), tensor);
  return module;
}

/// What the module was built or loaded from, with the labels that its head has now.
Config configOf(const Module& module, const TensorMap& state, std::string_view carried,
                std::string_view classNames) {
  const auto* described = dynamic_cast<const Described*>(&module);
  if (described == nullptr && carried.empty()) {
    fail(
        "a path without an extension is a Hugging Face folder, which needs a model that was loaded from one, "
        "or built from ",
        "such a configuration. End the path with .lz, .onnx or .safetensors");
  }
  Config config = described ? Config{described->architecture} : readConfig(carried);
  Architecture& architecture = config.architecture;
  choosePooler(architecture, state);
  if (!classifies(architecture.task)) return config;
  for (const char* name : {"classifier.weight", "classifier.1.weight", "score.weight"}) {
    if (const auto head = state.find(name); head != state.end() && head->second.shape().size() == 2)
      architecture.labels = head->second.shape()[0];
  }
  if (std::vector<std::string> names = readClassNames(classNames); std::ssize(names) == architecture.labels)
    config.labels = std::move(names);
  if (std::ssize(config.labels) != architecture.labels) config.labels = numberedLabels(architecture.labels);
  return config;
}

/// Each weight that the architecture has, once and in float32. The module must have these and no others.
TensorMap weightsToStore(TensorMap state, const Architecture& architecture) {
  TensorMap tensors;
  for (const ModelSlot& slot : slotsOf(*skeletonOf(architecture))) {
    const auto found = state.extract(slot.name);
    if (!found || found.mapped().shape() != slot.value.shape() || !isFloating(found.mapped().dtype())) {
      fail("the model's configuration needs \"", slot.name, "\" as floats of shape ", slot.value.shape(),
           ", but the model has ", found ? toString(found.mapped().type()) : "no such weight",
           ". Save it as .lz or .onnx");
    }
    for (const std::string& alias : slot.aliases) {
      const auto other = state.extract(alias);
      if (other && other.mapped().storage() != found.mapped().storage()) {
        fail("the model's configuration ties \"", alias, "\" to \"", slot.name,
             "\", but in the model they are two weights");
      }
    }
    tensors[slot.name] = found.mapped().to(DType::Float32);
    if (slot.name.ends_with(".running_mean")) {
      tensors[slot.name.substr(0, slot.name.rfind('.')) + ".num_batches_tracked"] =
          Tensor::scalar(0, DType::Int64);
    }
  }
  if (!state.empty()) {
    fail("the model's configuration has no place for \"", state.begin()->first,
         "\". Merge adapters first, or save it as .lz or .onnx");
  }
  return tensors;
}

void saveFolder(Module& module, const SaveOptions& options, const fs::path& folder) {
  if (!options.inputs.empty() || !options.outputNames.empty()) {
    fail(
        "a path without an extension is a Hugging Face folder, which holds no graph and so takes no inputs "
        "or output names. ",
        "End the path with .lz or .onnx");
  }
  Metadata metadata = options.metadata;
  metadata.merge(module.info().metadata);
  const auto entry = [&](const std::string& key) {
    return metadata.contains(key) ? metadata[key] : std::string();
  };
  const std::string original = entry(message(kCarried, kConfigFile));
  const TensorMap state = module.stateDict();
  const Config config = configOf(module, state, original, entry("class_names"));
  const std::string configText = writeConfig(config, original);
  const Weights weights{weightsToStore(state, config.architecture), metadataToStore(metadata, config)};

  std::error_code error;
  fs::create_directories(folder, error);
  if (error) fail<FileError>(error.message());
  writeWeights(weights, folder, options.maxFileBytes.value_or(kUsualShardBytes));
  writeText(folder, kConfigFile, configText);
  const auto writeCarried = [&](std::string_view name) {
    if (const std::string* text = carriedFile(metadata, name)) writeText(folder, name, *text);
  };
  std::ranges::for_each(kCompanionFiles, writeCarried);
  // A tokenizer that is there already may have gained tokens.
  if (std::ranges::none_of(kTokenizerFiles, [&](auto name) { return fs::exists(folder / name, error); }))
    std::ranges::for_each(kTokenizerFiles, writeCarried);
}

}  // namespace

std::shared_ptr<PipelineModule> loadHuggingFace(const fs::path& folder, const HuggingFaceOptions& options) {
  try {
    return loadFolder(folder, options);
  } catch (const Error&) {
    rethrowWithContext(message("cannot load \"", folder.string(), "\": "));
  }
}

ModelFormat huggingFaceFormat() {
  return {.writeFiles = saveFolder,
          .readFolder = [](const fs::path& folder) { return loadFolder(folder, {})->model(); }};
}

}  // namespace lz
