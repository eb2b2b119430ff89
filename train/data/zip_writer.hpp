// Writes a zip archive.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

namespace lz {

struct ZipEntry {
  std::string name;
  /// Its contents, one part after another.
  std::vector<std::span<const std::byte>> parts;
};

/// A file at `path` is replaced only once the new one is whole. Throws a `FileError` with the cause alone.
void writeZip(const std::vector<ZipEntry>& entries, const std::filesystem::path& path, bool compressed);

}  // namespace lz
