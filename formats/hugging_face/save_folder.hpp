// Writes a model as a folder that transformers loads.
#pragma once

#include "express/files/model_format.hpp"

namespace lz::hugging_face {

void saveFolder(Module& module, const SaveOptions& options, const std::filesystem::path& folder);

}  // namespace lz::hugging_face
