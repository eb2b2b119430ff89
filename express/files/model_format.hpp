// The table of file formats through which `Module::load` and `save` dispatch.
#pragma once

#include <span>
#include <string_view>

#include "express/files/atomic_write.hpp"
#include "express/files/file_contents.hpp"
#include "express/model.hpp"
#include "lazulite/save.hpp"

namespace lz {

/// Its functions throw with the cause alone; the caller adds the path.
struct ModelFormat {
  /// With its dot. It picks the format when saving, if the format can be written.
  std::string_view extension;
  /// Picks the format when loading.
  bool (*recognizes)(std::span<const std::byte> bytes) = nullptr;
  Model (*read)(const FileContents& file) = nullptr;
  void (*write)(Module& module, const SaveOptions& options, const ByteSink& sink) = nullptr;
  /// In place of `write`, for a format that may write more than one file.
  void (*writeFiles)(Module& module, const SaveOptions& options, const std::filesystem::path& path) = nullptr;
  /// In place of `recognizes` and `read`, for the format that is a folder. It has no extension.
  Model (*readFolder)(const std::filesystem::path& folder) = nullptr;
};

/// The model that a format with graphs stores.
Model modelToSave(Module& module, const SaveOptions& options);

/// Each library defines this with the formats that it contains.
std::span<const ModelFormat> modelFormats();

/// Lazulite's own, which every library has.
ModelFormat lzFormat();

}  // namespace lz
