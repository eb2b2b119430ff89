// Hugging Face folders with another head. `Module::load` and `save` take such a folder as it is.
// Part of `lazulite::lazulite`, not of `lazulite::runtime`.
#pragma once

#include "lazulite/models/tasks.hpp"
#include "lazulite/pipeline_module.hpp"

namespace lz {

struct HuggingFaceOptions {
  /// Left out, it is the task of the class that config.json names.
  std::optional<Task> task = {};
  /// A classifier's labels, by name. Left empty, they are those of config.json.
  std::vector<std::string> labels = {};
};

/// The model of a folder with config.json and safetensors, in float32 and in eval mode. If an option is given,
/// what the folder lacks of the head, or holds in another size, gets first weights.
std::shared_ptr<PipelineModule> loadHuggingFace(const std::filesystem::path& folder, const HuggingFaceOptions& options = {});

}  // namespace lz
