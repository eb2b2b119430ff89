// Maps a model's data files, which must lie in its folder.
#include "formats/onnx/reader/external_data.hpp"

#include <algorithm>
#include <charconv>

#include "core/message.hpp"

namespace lz::onnx_reader {
namespace {

namespace fs = std::filesystem;

uint64_t numberIn(const std::map<std::string, std::string>& entries, const std::string& key,
                  uint64_t fallback) {
  const auto found = entries.find(key);
  if (found == entries.end()) return fallback;
  const std::string& text = found->second;
  uint64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size()) {
    fail<FileError>("its ", key, " \"", text, "\" is no number of bytes");
  }
  return number;
}

fs::path withoutLinks(const fs::path& path) {
  std::error_code error;
  fs::path real = fs::canonical(path, error);
  if (error) fail<FileError>(error.message());
  return real;
}

bool isWithin(const fs::path& path, const fs::path& folder) {
  return std::mismatch(folder.begin(), folder.end(), path.begin(), path.end()).first == folder.end();
}

}  // namespace

fs::path ExternalData::resolve(const std::string& location) const {
  if (model_.empty())
    fail<FileError>("a model in memory has no folder to find it in; load the model by its path");
  const fs::path relative = fs::path(location).lexically_normal();
  if (location.empty() || location.find('\0') != std::string::npos) fail<FileError>("that is no file name");
  if (relative.has_root_path() || *relative.begin() == "..")
    fail<FileError>("it is outside the model's folder");
  const fs::path folder = withoutLinks(model_.has_parent_path() ? model_.parent_path() : ".");
  fs::path real = withoutLinks(folder / relative);
  // Download caches link both the model and its data into one folder of their own.
  if (!isWithin(real, folder) && real.parent_path() != withoutLinks(model_).parent_path()) {
    fail<FileError>("it is a link that leads outside the model's folder");
  }
  return real;
}

Tensor ExternalData::read(const std::map<std::string, std::string>& entries, const Type& type) {
  const auto entry = entries.find("location");
  if (entry == entries.end()) fail<FileError>("its external data has no location");
  const std::string& location = entry->second;
  try {
    auto file = files_.find(location);
    if (file == files_.end()) file = files_.emplace(location, FileContents::map(resolve(location))).first;
    const uint64_t length = numberIn(entries, "length", type.bytes());
    if (length != type.bytes())
      fail<FileError>("it has ", length, " bytes, but ", type, " takes ", type.bytes());
    return file->second.tensorAt(numberIn(entries, "offset", 0), type);
  } catch (const Error&) {
    rethrowWithContext(message("external data \"", location.c_str(), "\": "));
  }
}

}  // namespace lz::onnx_reader
