// Writing a module to a file.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "lazulite/module.hpp"

namespace lz {

struct SaveOptions {
  /// Declarations or examples, as for `trace`. Needed only to store the graph of a module defined in code.
  VARPS inputs;
  /// Left empty, outputs keep the names that they have.
  std::vector<std::string> outputNames;
  /// Added to the metadata that the module has.
  std::map<std::string, std::string> metadata;
  /// Weights past this size move from an ONNX file to one beside it, and are sharded in a Hugging Face
  /// folder. The defaults are 2 GB, which is also the most for ONNX, and 5 GB.
  std::optional<size_t> maxFileBytes = {};
};

/// The extension picks the format: ".lz" or ".onnx" for the whole model, ".safetensors" for its parameters
/// and buffers, and none for a Hugging Face folder.
/// A file at `path` is replaced only once the new one is whole and on disk.
void save(Module& module, const std::filesystem::path& path, const SaveOptions& options = {});

/// The contents of a ".lz" file, which `Module::load` reads from memory.
std::vector<std::byte> saveToBytes(Module& module, const SaveOptions& options = {});

}  // namespace lz
