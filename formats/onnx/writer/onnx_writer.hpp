// Writes any module as an ONNX file.
#pragma once

#include "lazulite/save.hpp"

namespace lz {

/// Stores the module's graph for eval mode. Throws an error that names every op that ONNX cannot express.
void writeOnnx(Module& module, const SaveOptions& options, const std::filesystem::path& path);

}  // namespace lz
