// The images that a fine-tune trains and validates on.
#pragma once

#include "lazulite/finetune.hpp"
#include "lazulite/image_dataset.hpp"

namespace lz {

struct FinetuneImages {
  explicit FinetuneImages(const FinetuneOptions& options);
  /// Changes with a file's name, size or class, and with the side that it is on.
  std::string fingerprint() const;

  LabelledImages training;
  /// May hold none.
  LabelledImages validation;
  std::vector<std::filesystem::path> skipped;
};

}  // namespace lz
