#include "train/classifier/finetune_images.hpp"

#include "core/message.hpp"
#include "express/files/lz_layout.hpp"
#include "train/data/letter_case.hpp"

namespace lz {
namespace {

namespace fs = std::filesystem;

/// The folder in `data` that has the earliest of `names`, in any letter case, and holds folders itself.
fs::path splitNamed(const fs::path& data, std::initializer_list<std::string_view> names) {
  std::error_code unreadable;  // `findImages` says what is wrong
  const auto holdsFolders = [&](const fs::path& folder) {
    return std::ranges::any_of(
        fs::directory_iterator(folder, unreadable), [&](const fs::directory_entry& entry) {
          return entry.is_directory(unreadable) && !entry.path().filename().string().starts_with('.');
        });
  };
  for (const std::string_view name : names) {
    for (const fs::directory_entry& entry : fs::directory_iterator(data, unreadable)) {
      if (lowerCase(entry.path().filename().string()) == name && holdsFolders(entry.path()))
        return entry.path();
    }
  }
  return {};
}

/// The only CSV file in a folder that has its images beside it, rather than in a folder for each class.
fs::path labelFileIn(const fs::path& data) {
  std::error_code unreadable;
  std::vector<fs::path> tables;
  int folders = 0;
  for (const fs::directory_entry& entry : fs::directory_iterator(data, unreadable)) {
    if (entry.path().filename().string().starts_with('.')) continue;
    if (entry.is_directory(unreadable)) ++folders;
    if (lowerCase(entry.path().extension().string()) == ".csv") tables.push_back(entry.path());
  }
  return tables.size() == 1 && folders < 2 ? tables[0] : fs::path();
}

}  // namespace

FinetuneImages::FinetuneImages(const FinetuneOptions& options) {
  fs::path trainingSource = splitNamed(options.data, {"train", "training"});
  fs::path validationSource = options.validationData;
  if (!trainingSource.empty() && validationSource.empty()) {
    validationSource = splitNamed(options.data, {"val", "valid", "validation", "test"});
  }
  if (trainingSource.empty()) trainingSource = labelFileIn(options.data);
  if (trainingSource.empty()) trainingSource = options.data;

  training = findImages(trainingSource);
  skipped = training.skipped;
  if (training.classNames.size() < 2) {
    fail("\"", trainingSource.string(), "\" has only the class \"", training.classNames[0],
         "\", and a classifier needs two or more: give the folder that has a folder for each class");
  }
  if (validationSource.empty()) {
    const HoldOut parts = holdOutByClass(training.labels, options.validationShare, options.seed);
    validation = training.subset(parts.validation);
    training = training.subset(parts.training);
  } else {
    validation = findImages(validationSource, training.classNames);
    skipped.insert(skipped.end(), validation.skipped.begin(), validation.skipped.end());
  }
}

std::string FinetuneImages::fingerprint() const {
  std::string text;
  for (const LabelledImages* images : {&training, &validation}) {
    for (size_t i = 0; i < images->files.size(); ++i) {
      std::error_code unreadable;
      text += message(images->files[i].filename().string(), "/", fs::file_size(images->files[i], unreadable),
                      "/", images->classNames[images->labels[i]], "/");
    }
    text += '\n';
  }
  return message(training.files.size(), " + ", validation.files.size(), " files, ",
                 lzChecksum(std::as_bytes(std::span(text))));
}

}  // namespace lz
