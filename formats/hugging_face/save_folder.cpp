#include "formats/hugging_face/save_folder.hpp"

#include <algorithm>

#include "formats/hugging_face/folder_files.hpp"
#include "formats/hugging_face/folder_metadata.hpp"
#include "formats/hugging_face/skeleton.hpp"
#include "train/models/described.hpp"

namespace lz::hugging_face {
namespace {

namespace fs = std::filesystem;

constexpr size_t kUsualShardBytes = 5'000'000'000;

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

}  // namespace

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

}  // namespace lz::hugging_face
