// Writes an image classifier as a model package.
#pragma once

#include "lazulite/module.hpp"

namespace lz {

inline constexpr const char* kPackagedModel = "end2end.onnx";

bool namesZip(const std::filesystem::path& path);

/// `model` gives scores, and has its class names and preprocessing in its metadata. `path` is a zip or a
/// folder.
void saveClassifierPackage(Module& model, const std::filesystem::path& path);

}  // namespace lz
