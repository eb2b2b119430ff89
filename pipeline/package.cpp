// Reads the files of a package from a folder or a zip, and keeps every name inside it.
#include <mutex>

#include "formats/unpacking_limit.hpp"
#include "lazulite/pipeline_package.hpp"
#include "pipeline/settings.hpp"
#include "train/data/letter_case.hpp"
#include "train/data/zip_reader.hpp"

namespace lz::pipelines {
namespace {

constexpr const char* kPipelineFile = "pipeline.json";

/// Without "." and doubled slashes. Backslashes count as slashes, as on the systems that write them.
std::string nameWithin(std::string name, std::string_view what) {
  const std::string given = name;
  std::ranges::replace(name, '\\', '/');
  bool leaves =
      name.starts_with('/') || (name.size() > 1 && name[1] == ':') || name.find('\0') != std::string::npos;
  std::string plain;
  for (const std::filesystem::path& part : std::filesystem::path(name)) {
    leaves = leaves || part == "..";
    if (part != "." && !part.empty()) plain += (plain.empty() ? "" : "/") + part.string();
  }
  if (leaves) fail<FileError>(what, " \"", given.c_str(), "\" leaves the package");
  return plain;
}

bool isFolderOnDisk(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::is_directory(path, ignored);
}

}  // namespace

struct Package::Source {
  explicit Source(const std::filesystem::path& path) {
    if (isFolderOnDisk(path)) {
      folder = std::filesystem::canonical(path);
    } else {
      open(FileContents::map(path));
    }
  }
  Source(FileContents file, uint64_t mostBytes) : mostUnpackedBytes(mostBytes) { open(std::move(file)); }

  void open(FileContents file) {
    if (!isZip(file.bytes)) fail<FileError>("it is neither a folder nor a zip");
    mostUnpackedBytes = std::min(mostUnpackedBytes, mostUnpackedBytesOfModel(file.bytes.size()));
    zip.emplace(std::move(file), mostUnpackedBytes);
    for (const std::string& entry : zip->names()) entries[nameWithin(entry, "the zip's entry")] = entry;
  }

  /// A zip often holds the package's folder, and not its files.
  std::string topFolder() const {
    Names tops;
    int64_t leastDepth = INT64_MAX;
    for (const auto& [name, stored] : entries) {
      const size_t start = name.rfind('/') + 1;
      const int64_t depth = std::ranges::count(name, '/');
      if (name.substr(start) != kPipelineFile || depth > leastDepth) continue;
      if (depth < leastDepth) tops.clear();
      leastDepth = depth;
      tops.push_back(name.substr(0, start));
    }
    if (tops.size() > 1) fail<FileError>("it holds several packages side by side: ", quotedList(tops));
    return tops.empty() ? "" : tops[0];
  }

  std::filesystem::path pathOf(const std::string& name) const {
    std::error_code error;
    const std::filesystem::path real = std::filesystem::canonical(folder / name, error);
    if (error) fail<FileError>("the package has no \"", name, "\": ", error.message());
    if (std::mismatch(folder.begin(), folder.end(), real.begin(), real.end()).first != folder.end())
      fail<FileError>("\"", name, "\" is a link that leaves the package");
    return folder / name;
  }

  FileContents read(const std::string& name, uint64_t mostBytes) const {
    const auto requireSize = [&](uint64_t size) {
      if (size > mostBytes)
        fail<FileError>("\"", name, "\" has ", size, " bytes, but the limit is ", mostBytes);
    };
    if (!zip) {
      const std::filesystem::path path = pathOf(name);
      FileContents file = withContext([&] { return FileContents::map(path); }, "\"", name, "\": ");
      requireSize(file.bytes.size());
      return file;
    }
    const auto entry = entries.find(name);
    if (entry == entries.end()) fail<FileError>("the package has no \"", name, "\"");
    const std::scoped_lock lock(mutex);
    requireSize(zip->sizeOf(entry->second));
    return zip->read(entry->second);
  }

  /// Without links. Empty for a zip.
  std::filesystem::path folder;
  std::optional<ZipReader> zip;
  /// It also holds for each zip within, or their growths would multiply.
  uint64_t mostUnpackedBytes = kMaxPackageBytes;
  /// From plain names to the stored ones.
  std::map<std::string, std::string> entries;
  mutable std::mutex mutex;
};

Package::Package(const std::filesystem::path& path) {
  withContext(
      [&] {
        source_ = std::make_shared<Source>(path);
        prefix_ = source_->topFolder();
      },
      "cannot open the package \"", path.string(), "\": ");
}

Package::Package(std::span<const std::byte> zip) {
  withContext(
      [&] {
        source_ = std::make_shared<Source>(FileContents::copyOf(zip), kMaxPackageBytes);
        prefix_ = source_->topFolder();
      },
      "cannot open the package in memory: ");
}

bool Package::isAt(const std::filesystem::path& path) {
  std::error_code ignored;
  return isFolderOnDisk(path) ? std::filesystem::exists(path / kPipelineFile, ignored)
                              : lowerCase(path.extension().string()) == ".zip";
}

std::string Package::fullName(const std::string& name) const {
  const std::string plain = nameWithin(name, "the path");
  if (!source_)
    fail<FileError>("a pipeline made from a configuration has no files, and so no \"", name, "\"");
  if (plain.empty()) fail<FileError>("\"", name, "\" names nothing within the package");
  return prefix_ + plain;
}

std::vector<std::byte> Package::read(const std::string& name) const {
  const std::string full = fullName(name);
  const FileContents file = source_->read(full, kMaxPackageBytes);
  return {file.bytes.begin(), file.bytes.end()};
}

Value Package::readJson(const std::string& name) const {
  const std::string full = fullName(name);
  const FileContents file = source_->read(full, kMaxConfigBytes);
  const std::string_view text(reinterpret_cast<const char*>(file.bytes.data()), file.bytes.size());
  return withContext([&] { return Value::fromJson(text); }, "\"", full, "\": ");
}

std::filesystem::path Package::pathOf(const std::string& name) const {
  const std::string full = fullName(name);
  return source_->zip ? std::filesystem::path() : source_->pathOf(full);
}

Package Package::inner(const std::string& name) const {
  const std::string full = fullName(name);
  Package package = *this;
  if (source_->zip ? source_->entries.contains(full + "/" + kPipelineFile)
                   : isFolderOnDisk(source_->pathOf(full))) {
    package.prefix_ = full + "/";
  } else {
    package.source_ =
        std::make_shared<Source>(source_->read(full, kMaxPackageBytes), source_->mostUnpackedBytes);
    package.prefix_ = package.source_->topFolder();
  }
  return package;
}

}  // namespace lz::pipelines
