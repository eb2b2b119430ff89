// Reads the entries of a zip archive, from a mapped file or from memory.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "express/files/file_contents.hpp"

struct zip;

namespace lz {

/// Whether the bytes start as a zip archive with at least one entry does.
bool isZip(std::span<const std::byte> bytes);

/// Nothing is written to disk. It throws a `FileError` with the cause alone, and serves one thread at a time.
class ZipReader {
 public:
  /// Refuses an archive whose entries together claim more than `mostUnpackedBytes`, or more than deflate
  /// could have packed into it.
  explicit ZipReader(FileContents file, uint64_t mostUnpackedBytes = UINT64_MAX);

  /// The entries' full names, in the archive's order. That of a folder ends with a slash.
  const std::vector<std::string>& names() const { return names_; }
  bool contains(const std::string& name) const { return entries_.contains(name); }
  /// The unpacked size.
  uint64_t sizeOf(const std::string& name) const { return entryNamed(name).size; }
  /// An aligned copy, whose checksum was compared. It does not need the reader.
  FileContents read(const std::string& name) const;

 private:
  struct Entry {
    uint64_t index;
    uint64_t size;
  };

  const Entry& entryNamed(const std::string& name) const;

  FileContents file_;
  std::unique_ptr<zip, void (*)(zip*)> zip_;
  std::vector<std::string> names_;
  std::map<std::string, Entry> entries_;
};

}  // namespace lz
