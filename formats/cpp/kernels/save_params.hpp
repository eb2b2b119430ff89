// Writes trained parameters as a .params file.
#pragma once

#include <cstdio>

#include "formats/cpp/kernels/params_format.hpp"

namespace lz::portable {

/// A file at `path` is replaced only by a whole one.
inline Status saveParams(const char* path, unsigned char* params, std::size_t size) {
  const std::uint64_t checksum = checksumOf(params, size);
  std::memcpy(params + offsetof(ParamsHeader, checksum), &checksum, sizeof(checksum));
  char temporary[FILENAME_MAX];
  const int length = std::snprintf(temporary, sizeof(temporary), "%s.partial", path);
  std::FILE* file = length < FILENAME_MAX ? std::fopen(temporary, "wb") : nullptr;
  if (file == nullptr) return Status::CannotWrite;
  const bool written = std::fwrite(params, 1, size, file) == size;
  if (std::fclose(file) == 0 && written && std::rename(temporary, path) == 0) return Status::Ok;
  std::remove(temporary);
  return Status::CannotWrite;
}

}  // namespace lz::portable
