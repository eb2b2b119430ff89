// The files of a Hugging Face folder: its small texts, and its weights in one file or in shards.
#pragma once

#include "lazulite/module.hpp"

namespace lz::hugging_face {

/// Of any file but the weights.
inline constexpr size_t kMostFileBytes = 100'000'000;

/// Whether it exists, and any link leads within the folder, or from a snapshot in the hub's cache to its
/// blobs.
bool isOwnFile(const std::filesystem::path& folder, std::string_view name);
/// Nothing if there is no such file.
std::optional<std::string> readText(const std::filesystem::path& folder, std::string_view name);
/// The same for one beside `file` whose text is passed on unchecked. So a link may lead only to an own file,
/// or to where `file` really lies.
std::optional<std::string> readCompanion(const std::filesystem::path& file, std::string_view name);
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
