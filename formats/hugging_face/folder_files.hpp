// The files of a Hugging Face folder: its small texts, and its weights in one file or in shards.
#pragma once

#include "lazulite/module.hpp"

namespace lz::hugging_face {

/// Whether it exists, and any link leads within the folder, or from a snapshot in the hub's cache to its
/// blobs.
bool isOwnFile(const std::filesystem::path& folder, std::string_view name);
/// Nothing if there is no such file.
std::optional<std::string> readText(const std::filesystem::path& folder, std::string_view name);
void writeText(const std::filesystem::path& folder, std::string_view name, std::string_view text);

struct Weights {
  TensorMap tensors;
  std::map<std::string, std::string> metadata;
};

/// The tensors read the memory-mapped files.
Weights readWeights(const std::filesystem::path& folder);
/// Replaces the folder's weights in one step, and then removes the files of the old ones.
void writeWeights(const Weights& weights, const std::filesystem::path& folder, size_t maxFileBytes);

}  // namespace lz::hugging_face
