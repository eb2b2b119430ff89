// Finds, checks and replaces the files of a Hugging Face folder.
#include "formats/hugging_face/folder_files.hpp"

#include <algorithm>
#include <set>

#include "core/message.hpp"
#include "express/files/atomic_write.hpp"
#include "express/files/file_contents.hpp"
#include "formats/hugging_face/json_keys.hpp"
#include "lazulite/safetensors.hpp"

namespace lz::hugging_face {
namespace {

namespace fs = std::filesystem;

constexpr const char* kSingleFile = "model.safetensors";
constexpr const char* kIndexFile = "model.safetensors.index.json";

bool isPresent(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

/// The file of each tensor.
std::map<std::string, std::string> readShardIndex(std::string_view text) {
  Json json = parseObject(text, kIndexFile);
  std::map<std::string, std::string> files;
  Keys(json, kIndexFile, false)("weight_map", files);
  if (files.empty()) fail<FileError>(kIndexFile, R"( has no "weight_map")");
  return files;
}

std::string writeShardIndex(const std::map<std::string, std::string>& files, size_t totalBytes) {
  return textOf({{"metadata", {{"total_size", totalBytes}}}, {"weight_map", files}});
}

fs::path shardPath(const fs::path& folder, const std::string& name) {
  const bool isPlain = fs::path(name).filename() == name && name.find('\0') == std::string::npos;
  if (isPlain && !isPresent(folder / name)) fail<FileError>("the shard \"", name, "\" is missing");
  if (!isPlain || !isOwnFile(folder, name))
    fail<FileError>(kIndexFile, " names \"", name, "\", which is not a file of this folder");
  return folder / name;
}

std::set<std::string> shardsOf(const std::map<std::string, std::string>& index) {
  std::set<std::string> names;
  for (const auto& [tensor, file] : index) names.insert(file);
  return names;
}

/// The shards that the folder's index names. One that is damaged names none.
std::set<std::string> presentShards(const fs::path& folder) {
  try {
    std::set<std::string> names = shardsOf(readShardIndex(readText(folder, kIndexFile).value_or("")));
    std::erase_if(names, [](const fs::path& name) {
      return name.filename() != name || name.extension() != ".safetensors";
    });
    return names;
  } catch (const FileError&) {
    return {};
  }
}

std::string fiveDigits(size_t number) {
  const std::string digits = message(number);
  return std::string(5 - std::min<size_t>(digits.size(), 5), '0') + digits;
}

}  // namespace

bool isOwnFile(const fs::path& folder, std::string_view name) {
  std::error_code error;
  const fs::path home = fs::canonical(folder, error);
  const fs::path place = fs::canonical(folder / name, error).parent_path();
  const bool isBlob =
      home.parent_path().filename() == "snapshots" && place == home.parent_path().parent_path() / "blobs";
  return !error && (place == home || isBlob);
}

std::optional<std::string> readText(const fs::path& folder, std::string_view name) {
  if (!isPresent(folder / name)) return {};
  try {
    const FileContents file = FileContents::map(folder / name);
    if (file.bytes.size() > kMostFileBytes) fail<FileError>("it is past the limit of 100 MB");
    return std::string(reinterpret_cast<const char*>(file.bytes.data()), file.bytes.size());
  } catch (const Error&) {
    rethrowWithContext(message(name, ": "));
  }
}

std::optional<std::string> readCompanion(const fs::path& file, std::string_view name) {
  const fs::path folder = file.has_parent_path() ? file.parent_path() : ".";
  std::error_code ignored;
  const auto placeOf = [&](const fs::path& path) { return fs::canonical(path, ignored).parent_path(); };
  if (isPresent(folder / name) && !isOwnFile(folder, name) && placeOf(folder / name) != placeOf(file))
    fail<FileError>(name, " is a link that leaves the folder; put a copy in its place");
  return readText(folder, name);
}

void writeText(const fs::path& folder, std::string_view name, std::string_view text) {
  writeAtomically(folder / name, [&](const ByteSink& sink) { sink(std::as_bytes(std::span(text))); });
}

Weights readWeights(const fs::path& folder) {
  if (isPresent(folder / kSingleFile))
    return {loadSafetensors(folder / kSingleFile), loadSafetensorsMetadata(folder / kSingleFile)};
  const std::optional<std::string> text = readText(folder, kIndexFile);
  if (!text) {
    fail<FileError>("it has neither ", kSingleFile, " nor ", kIndexFile,
                    isPresent(folder / "pytorch_model.bin")
                        ? ". pytorch_model.bin is a pickle, which is never run: "
                          "save the model again with transformers' save_pretrained"
                        : "");
  }
  const std::map<std::string, std::string> index = readShardIndex(*text);
  Weights weights;
  std::map<std::string, TensorMap> shards;
  for (const std::string& name : shardsOf(index)) {
    const fs::path path = shardPath(folder, name);
    shards[name] = loadSafetensors(path);
    weights.metadata.merge(loadSafetensorsMetadata(path));
  }
  for (const auto& [name, file] : index) {
    auto found = shards[file].extract(name);
    if (!found) fail<FileError>("the shard \"", file, "\" lacks \"", name, "\", which the index puts there");
    weights.tensors.insert(std::move(found));
  }
  return weights;
}

void writeWeights(const Weights& weights, const fs::path& folder, size_t maxFileBytes) {
  std::vector<TensorMap> shards(1);
  size_t total = 0;
  size_t inShard = 0;
  for (const auto& [name, tensor] : weights.tensors) {
    if (!shards.back().empty() && inShard + tensor.bytes() > maxFileBytes) {
      shards.emplace_back();
      inShard = 0;
    }
    shards.back().emplace(name, tensor);
    inShard += tensor.bytes();
    total += tensor.bytes();
  }

  // A single file comes before an index, for transformers too. New shards take names that the old index
  // lacks.
  std::set<std::string> stale = presentShards(folder);
  if (shards.size() == 1) {
    saveSafetensors(shards[0], folder / kSingleFile, weights.metadata);
    stale.erase(kSingleFile);
    stale.insert(kIndexFile);
  } else {
    const auto nameOf = [&](const char* stem, size_t i) {
      return message(stem, fiveDigits(i + 1), "-of-", fiveDigits(shards.size()), ".safetensors");
    };
    const char* stem = stale.contains(nameOf("model-", 0)) ? "model-b-" : "model-";
    std::map<std::string, std::string> index;
    for (size_t i = 0; i < shards.size(); ++i) {
      saveSafetensors(shards[i], folder / nameOf(stem, i), weights.metadata);
      stale.erase(nameOf(stem, i));
      for (const auto& [name, tensor] : shards[i]) index[name] = nameOf(stem, i);
    }
    writeText(folder, kIndexFile, writeShardIndex(index, total));
    stale.insert(kSingleFile);
  }
  for (const std::string& name : stale) {
    std::error_code error;
    fs::remove(folder / name, error);
    if (error) fail<FileError>("the old \"", name, "\" cannot be removed: ", error.message());
  }
}

}  // namespace lz::hugging_face
