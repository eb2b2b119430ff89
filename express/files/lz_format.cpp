// The .lz format's row in the table of formats, its checksums and its limits.
#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <cstring>

#include "core/message.hpp"
#include "express/files/lz_layout.hpp"

namespace lz {
namespace {

/// A file cut off within the magic is still ours, so that its error says so.
bool startsWithMagic(std::span<const std::byte> bytes) {
  return std::memcmp(bytes.data(), kLzMagic.data(), std::min(bytes.size(), kLzMagic.size())) == 0;
}

void writeModule(Module& module, const SaveOptions& options, const ByteSink& sink) {
  writeLz(modelToSave(module, options), sink);
}

}  // namespace

uint64_t lzChecksum(std::span<const std::byte> bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

uint64_t LzHeader::expectedChecksum() const {
  return lzChecksum(std::as_bytes(std::span(this, 1)).first(offsetof(LzHeader, checksum)));
}

uint64_t LzHeader::dataStart() const { return lzAligned(sizeof(LzHeader) + graphBytes); }

void requireStorableGraphBytes(uint64_t bytes) {
  constexpr uint64_t kMost = uint64_t{1} << 30;
  if (bytes > kMost)
    fail<FileError>("the graph and the metadata take more than the limit of ", kMost, " bytes");
}

void requireStorableOpCount(uint64_t ops) {
  constexpr uint64_t kMost = 4'000'000;
  if (ops > kMost) fail<FileError>("the graph has more than the limit of ", kMost, " ops");
}

void requireStorableNesting(int depth) {
  constexpr int kMost = 32;
  if (depth > kMost) fail<FileError>("control flow is nested deeper than the limit of ", kMost);
}

ModelFormat lzFormat() { return {".lz", startsWithMagic, readLz, writeModule}; }

}  // namespace lz
