// Loads a language model with its weights in the chosen format, an adapter and a tokenizer.
#include <algorithm>

#include "formats/hugging_face/carried_files.hpp"
#include "formats/hugging_face/folder_files.hpp"
#include "lazulite/generation.hpp"
#include "lazulite/hugging_face.hpp"
#include "lazulite/lora.hpp"

namespace lz {
namespace {

/// The 16-bit format in which a folder stores all of its matrices, if there is one.
std::optional<NarrowOptions> storedFormatOf(const std::filesystem::path& folder) try {
  const TensorMap tensors = hugging_face::readWeights(folder).tensors;
  const auto allAre = [&](DType dtype) {
    return std::ranges::all_of(tensors, [&](const auto& each) {
      return each.second.shape().size() != 2 || each.second.dtype() == dtype;
    });
  };
  if (allAre(DType::BFloat16)) return NarrowOptions{.format = WeightFormat::BFloat16};
  if (allAre(DType::Float16)) return NarrowOptions{.format = WeightFormat::Float16};
  return {};
} catch (const FileError&) {
  return {};  // loading the folder says what is wrong with it
}

ModulePtr loadWithWeights(const std::filesystem::path& path, bool isFolder, const std::string& weights) {
  std::optional<NarrowOptions> narrow;
  if (!weights.empty() && weights != "float32") narrow = {.format = weightFormatNamed(weights)};
  if (isFolder) return loadHuggingFace(path, {.narrow = weights.empty() ? storedFormatOf(path) : narrow});
  ModulePtr model = Module::load(path);
  if (!weights.empty()) widenWeights(*model);
  if (narrow) narrowWeights(*model, *narrow);
  return model;
}

}  // namespace

Generator Generator::load(const std::filesystem::path& path, const GeneratorOptions& options) {
  std::error_code unreadable;  // loading reports the cause
  const bool isFolder = std::filesystem::is_directory(path, unreadable);
  const ModulePtr model = loadWithWeights(path, isFolder, options.weights);
  if (!options.adapter.empty()) loadAdapter(*model, options.adapter);
  if (!options.tokenizer.empty()) return Generator(model, Tokenizer::load(options.tokenizer));
  std::optional<Tokenizer> tokenizer = Tokenizer::carriedBy(*model);
  const std::filesystem::path beside = (isFolder ? path : path.parent_path()) / hugging_face::kTokenizerFile;
  if (!tokenizer && std::filesystem::exists(beside, unreadable)) tokenizer = Tokenizer::load(beside);
  return Generator(model, std::move(tokenizer));
}

}  // namespace lz
