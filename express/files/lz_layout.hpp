// The layout of an .lz file: a header, the graph, then the data section. docs/files.md specifies it.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "express/files/model_format.hpp"

namespace lz {

/// As in PNG, the high bit and the line endings show a transfer that treated the file as text.
inline constexpr std::array<char, 8> kLzMagic = {'\x89', 'L', 'Z', 'M', '\r', '\n', '\x1a', '\n'};
/// Raised only for a change that an older reader would misread.
inline constexpr uint64_t kLzVersion = 1;
/// Of the data section and of each tensor in it. The gaps hold zeros.
inline constexpr uint64_t kLzAlignment = 64;

/// Every version starts with these 64 bytes, with the magic, the version and the checksum where they are.
struct LzHeader {
  std::array<char, 8> magic = kLzMagic;
  uint64_t version = kLzVersion;
  uint64_t fileBytes = 0;
  uint64_t graphBytes = 0;
  uint64_t graphChecksum = 0;
  std::array<uint64_t, 2> reserved = {};
  /// Of the bytes before it.
  uint64_t checksum = 0;

  uint64_t expectedChecksum() const;
  uint64_t dataStart() const;
};
static_assert(sizeof(LzHeader) == 64);

/// XXH3 with 64 bits and no seed. Unlike the hash of cache keys, it can never change.
uint64_t lzChecksum(std::span<const std::byte> bytes);

constexpr uint64_t lzAligned(uint64_t offset) {
  return (offset + kLzAlignment - 1) / kLzAlignment * kLzAlignment;
}

// The limits, which the writer and the reader share. Each throws a `FileError`.
void requireStorableGraphBytes(uint64_t bytes);
void requireStorableOpCount(uint64_t ops);
void requireStorableNesting(int depth);

Model readLz(const FileContents& file);
void writeLz(const Model& model, const ByteSink& sink);

}  // namespace lz
