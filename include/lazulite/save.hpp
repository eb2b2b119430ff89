// Writing a module to a file.
#pragma once

#include <filesystem>
#include <map>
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
};

/// The extension picks the format: ".lz" for the whole model, ".safetensors" for its parameters and buffers.
/// A file at `path` is replaced only once the new one is whole and on disk.
void save(Module& module, const std::filesystem::path& path, const SaveOptions& options = {});

/// The contents of a ".lz" file, which `Module::load` reads from memory.
std::vector<std::byte> saveToBytes(Module& module, const SaveOptions& options = {});

}  // namespace lz
