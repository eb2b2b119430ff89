// A model package in mmdeploy's SDK layout: "pipeline.json", "deploy.json" and model files.
#pragma once

#include <filesystem>
#include <span>

#include "lazulite/pipeline_value.hpp"

namespace lz::pipelines {

/// What a zip may unpack to.
inline constexpr uint64_t kMaxPackageBytes = uint64_t{16} << 30;
inline constexpr size_t kMaxConfigBytes = size_t{16} << 20;

/// A name is a path within the package; one that leaves it, also through a link, is refused. Nothing is
/// unpacked to disk. Threads may share one.
class Package {
 public:
  /// Has no files.
  Package() = default;
  /// A folder or a zip.
  explicit Package(const std::filesystem::path& path);
  /// A zip in memory, which it copies.
  explicit Package(std::span<const std::byte> zip);

  /// Whether `path` is named like a zip, or is a folder with a "pipeline.json".
  static bool isAt(const std::filesystem::path& path);

  std::vector<std::byte> read(const std::string& name) const;
  Value readJson(const std::string& name) const;
  /// Where the file lies on disk, or an empty path within a zip.
  std::filesystem::path pathOf(const std::string& name) const;
  /// The package that is a folder or a zip within this one.
  Package inner(const std::string& name) const;

 private:
  struct Source;

  std::string fullName(const std::string& name) const;

  std::shared_ptr<const Source> source_;
  /// The folder within the source: empty, or ending in a slash.
  std::string prefix_;
};

}  // namespace lz::pipelines
