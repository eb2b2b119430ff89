// Loads a package's models, each through the reader of its backend.
#pragma once

#include "lazulite/pipeline_registry.hpp"

namespace lz::pipelines {

/// The one that "deploy.json" lists under `name`.
ModulePtr loadModel(const Package& package, const std::string& name);

}  // namespace lz::pipelines
