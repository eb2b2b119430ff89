// Reads and checks a .params file.
#pragma once

#include <cstdio>

#include "formats/cpp/kernels/params_format.hpp"

namespace lz::portable {

inline Status checkParams(const unsigned char* file, std::size_t size, std::uint64_t fingerprint,
                          std::size_t expectedSize) {
  ParamsHeader header;
  if (const Status status = readHeader(file, size, header); status != Status::Ok) return status;
  if (header.fingerprint != fingerprint) return Status::OtherModel;
  if (size != expectedSize || !isIntact(file, size, header)) return Status::Damaged;
  return reinterpret_cast<std::uintptr_t>(file) % kParamsAlignment == 0 ? Status::Ok : Status::Misaligned;
}

/// `size` becomes one more than `room` for a file that does not fit.
inline Status readParams(const char* path, unsigned char* memory, std::size_t room, std::size_t& size) {
  std::FILE* file = std::fopen(path, "rb");
  if (file == nullptr) return Status::CannotRead;
  size = std::fread(memory, 1, room, file);
  if (std::fgetc(file) != EOF) ++size;
  const bool failed = std::ferror(file) != 0;
  std::fclose(file);
  return failed ? Status::CannotRead : Status::Ok;
}

}  // namespace lz::portable
