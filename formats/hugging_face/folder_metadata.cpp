#include "formats/hugging_face/folder_metadata.hpp"

#include "formats/hugging_face/folder_files.hpp"
#include "formats/hugging_face/skeleton.hpp"

namespace lz::hugging_face {
namespace {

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

}  // namespace

bool classifies(Task task) {
  return task == Task::SequenceClassification || task == Task::TokenClassification ||
         task == Task::ImageClassification;
}

Metadata metadataOf(const std::filesystem::path& folder, const Config& config, std::string_view configText,
                    Metadata stored) {
  stored.erase("format");
  stored[message(kCarried, kConfigFile)] = writeConfig(config, configText);
  for (const std::string_view name : kCompanionFiles) {
    if (std::optional<std::string> text = readCompanion(folder / kConfigFile, name))
      stored[message(kCarried, name)] = *std::move(text);
  }
  for (const std::string_view name : kTokenizerFiles) {
    if (isOwnFile(folder, name)) stored[message(kCarried, name)] = readText(folder, name).value_or("");
  }
  describeClassifier(config, stored);
  return stored;
}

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

}  // namespace lz::hugging_face
