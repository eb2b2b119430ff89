// Loads a folder: matches the parameters of the model that config.json describes with the stored ones.
#include "lazulite/hugging_face.hpp"

#include <algorithm>
#include <cstring>

#include "core/message.hpp"
#include "formats/hugging_face/folder_files.hpp"
#include "formats/hugging_face/folder_metadata.hpp"
#include "formats/hugging_face/hugging_face_format.hpp"
#include "formats/hugging_face/save_folder.hpp"
#include "formats/hugging_face/skeleton.hpp"
#include "train/models/transformer_parts.hpp"
#include "train/weights/narrowing.hpp"

namespace lz {
namespace {

using namespace hugging_face;
namespace fs = std::filesystem;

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
  requireEnoughWeights(architecture, weights.tensors);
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
