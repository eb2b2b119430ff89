// Named tensors in the safetensors format. Part of `lazulite::lazulite`, not of `lazulite::runtime`.
#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "lazulite/module.hpp"

namespace lz {

/// The tensors read the memory-mapped file until they are written.
TensorMap loadSafetensors(const std::filesystem::path& path);
std::map<std::string, std::string> loadSafetensorsMetadata(const std::filesystem::path& path);

/// A file at `path` is replaced only once the new one is whole and on disk.
void saveSafetensors(const TensorMap& tensors, const std::filesystem::path& path,
                     const std::map<std::string, std::string>& metadata = {});

}  // namespace lz
