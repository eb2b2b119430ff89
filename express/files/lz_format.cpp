// The .lz format's row in the table of formats, and its checksums.
#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <cstring>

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

ModelFormat lzFormat() { return {".lz", startsWithMagic, readLz, writeModule}; }

}  // namespace lz
