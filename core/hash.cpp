#include "core/hash.hpp"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace lz {

uint64_t hashBytes(const void* data, size_t size) { return XXH3_64bits(data, size); }

Digest Hasher::digest() const {
  const XXH128_hash_t hash = XXH3_128bits(words_.data(), words_.size() * sizeof(uint64_t));
  return {hash.low64, hash.high64};
}

}  // namespace lz
