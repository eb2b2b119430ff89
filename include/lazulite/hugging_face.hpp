// Hugging Face folders with another head. `Module::load` and `save` take such a folder as it is.
// Part of `lazulite::lazulite`, not of `lazulite::runtime`.
#pragma once

#include "lazulite/models/tasks.hpp"
#include "lazulite/narrow.hpp"
#include "lazulite/pipeline_module.hpp"

namespace lz {

struct HuggingFaceOptions {
  /// Left out, it is the task of the class that config.json names.
  std::optional<Task> task = {};
  /// A classifier's labels, by name. Left empty, they are those of config.json.
  std::vector<std::string> labels = {};
  /// `narrowWeights` while loading, so that the floats are never all in memory. A new head stays float32.
  std::optional<NarrowOptions> narrow = {};
};

/// The model of a folder with config.json and safetensors, in float32 and in eval mode. If a task or labels
/// are given, what the folder lacks of the head, or holds in another size, gets first weights.
std::shared_ptr<PipelineModule> loadHuggingFace(const std::filesystem::path& folder,
                                                const HuggingFaceOptions& options = {});

}  // namespace lz
