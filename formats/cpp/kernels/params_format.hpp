// The .params file: a header, and then the memory that the code reads, as it lies.
#pragma once

#include <cstring>

#include "formats/cpp/kernels/interface.hpp"

namespace lz::portable {

inline constexpr std::uint64_t kParamsMagic = 0x534D415241505A4C;  // "LZPARAMS", little-endian
inline constexpr std::uint64_t kParamsVersion = 1;
inline constexpr std::size_t kParamsAlignment = 64;

struct ParamsHeader {
  std::uint64_t magic;
  std::uint64_t version;
  /// Of everything after it.
  std::uint64_t checksum;
  /// Of the code and of the weights that it was made from.
  std::uint64_t fingerprint;
  /// Of the whole file; a multiple of `kParamsAlignment`.
  std::uint64_t bytes;
  /// Where the list of the model's trained tensors lies.
  std::uint64_t listOffset;
  std::uint64_t listBytes;
  std::uint64_t unused;
};

/// Each round is one-to-one, so damage within one word always shows.
inline std::uint64_t checksumOf(const unsigned char* file, std::size_t size) {
  std::uint64_t sum = 0;
  for (std::size_t at = offsetof(ParamsHeader, fingerprint); at + sizeof(sum) <= size; at += sizeof(sum)) {
    std::uint64_t word;
    std::memcpy(&word, file + at, sizeof(word));
    sum = (sum ^ word) * 0x9E3779B97F4A7C15;
    sum ^= sum >> 29;
  }
  return sum;
}

/// Checks the magic number and the version.
inline Status readHeader(const unsigned char* file, std::size_t size, ParamsHeader& header) {
  if (size < sizeof(header)) return Status::NotParams;
  std::memcpy(&header, file, sizeof(header));
  if (header.magic != kParamsMagic) return Status::NotParams;
  return header.version == kParamsVersion ? Status::Ok : Status::OtherVersion;
}

inline bool isIntact(const unsigned char* file, std::size_t size, const ParamsHeader& header) {
  return header.bytes == size && header.checksum == checksumOf(file, size);
}

}  // namespace lz::portable
