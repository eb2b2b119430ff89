// Hashes for cache keys.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "lazulite/shape.hpp"

namespace lz {

uint64_t hashBytes(const void* data, size_t size);

/// Wide enough to stand for what was hashed.
struct Digest {
  uint64_t low = 0;
  uint64_t high = 0;
  bool operator==(const Digest&) const = default;
};

struct DigestHash {
  size_t operator()(const Digest& digest) const { return digest.low; }
};

/// Collects words and hashes them in one go.
class Hasher {
 public:
  Hasher() { words_.reserve(64); }

  template <typename... Words>
  void add(Words... words) {
    (words_.push_back(static_cast<uint64_t>(words)), ...);
  }
  void addType(const Type& type) {
    add(type.dtype, type.shape.size());
    words_.insert(words_.end(), type.shape.begin(), type.shape.end());
  }
  void clear() { words_.clear(); }
  Digest digest() const;

 private:
  std::vector<uint64_t> words_;
};

}  // namespace lz
