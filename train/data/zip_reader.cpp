// Opens zip archives with libzip, and bounds what they unpack to.
#include "train/data/zip_reader.hpp"

#include <zip.h>

#include <cstring>

#include "core/message.hpp"
#include "train/data/deflate.hpp"

namespace lz {
namespace {

zip_t* openZip(std::span<const std::byte> bytes) {
  if (bytes.empty()) fail<FileError>("it is empty");
  zip_source_t* source = zip_source_buffer_create(bytes.data(), bytes.size(), 0, nullptr);
  if (source == nullptr) throw std::bad_alloc();
  zip_error_t error;
  zip_error_init(&error);
  zip_t* archive = zip_open_from_source(source, ZIP_RDONLY, &error);
  const std::string cause = zip_error_strerror(&error);
  zip_error_fini(&error);
  if (archive != nullptr) return archive;
  zip_source_free(source);
  fail<FileError>(isZip(bytes) ? "the zip archive is truncated or damaged ("
                               : "it is not a zip archive, or is truncated (",
                  cause, ")");
}

}  // namespace

bool isZip(std::span<const std::byte> bytes) {
  return bytes.size() >= 4 && std::memcmp(bytes.data(), "PK\x03\x04", 4) == 0;
}

ZipReader::ZipReader(FileContents file, uint64_t mostUnpackedBytes)
    : file_(std::move(file)), zip_(openZip(file_.bytes), zip_discard) {
  const uint64_t possible = file_.bytes.size() * kTightestPacking;
  uint64_t total = 0;
  for (int64_t index = 0; index < zip_get_num_entries(zip_.get(), 0); ++index) {
    zip_stat_t entry;
    if (zip_stat_index(zip_.get(), index, 0, &entry) != 0) fail<FileError>(zip_strerror(zip_.get()));
    const bool isOversized = entry.comp_method == ZIP_CM_STORE && entry.size > file_.bytes.size();
    if (isOversized || entry.size > possible - total)
      fail<FileError>("\"", entry.name, "\" claims more than the file can hold: the limit is ",
                      kTightestPacking, " times its size");
    total += entry.size;
    if (total > mostUnpackedBytes)
      fail<FileError>("it unpacks to more than the limit of ", mostUnpackedBytes, " bytes");
    if (!entries_.emplace(entry.name, Entry{entry.index, entry.size}).second)
      fail<FileError>("it holds \"", entry.name, "\" twice");
    names_.emplace_back(entry.name);
  }
}

const ZipReader::Entry& ZipReader::entryNamed(const std::string& name) const {
  const auto found = entries_.find(name);
  if (found == entries_.end()) fail<FileError>("the archive has no \"", name, "\"");
  return found->second;
}

FileContents ZipReader::read(const std::string& name) const {
  const Entry& entry = entryNamed(name);
  const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> file(zip_fopen_index(zip_.get(), entry.index, 0),
                                                               zip_fclose);
  if (!file) fail<FileError>("\"", name, "\" cannot be read (", zip_strerror(zip_.get()), ")");
  const auto bytes = std::make_shared<Tensor>(DType::UInt8, Shape{static_cast<int64_t>(entry.size)});
  auto* data = static_cast<std::byte*>(bytes->mutableData());
  // Reading past the end is what makes libzip compare the checksum.
  std::byte extra{};
  if (zip_fread(file.get(), data, entry.size) != bytes->count() || zip_fread(file.get(), &extra, 1) != 0) {
    fail<FileError>("\"", name, "\" is damaged (", zip_file_strerror(file.get()), ")");
  }
  return {{data, entry.size}, bytes};
}

}  // namespace lz
