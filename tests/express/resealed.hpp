// Gives a changed .lz file checksums that fit, as a faulty or a newer writer would leave it.
#pragma once

#include <cstring>
#include <vector>

#include "express/files/lz_layout.hpp"

namespace lz::test {

/// Those of the header and the graph. A file that has neither is left as it is.
inline std::vector<std::byte> resealed(std::vector<std::byte> bytes) {
  LzHeader header;
  if (bytes.size() < sizeof header) return bytes;
  std::memcpy(&header, bytes.data(), sizeof header);
  if (header.graphBytes <= bytes.size() - sizeof header) {
    header.graphChecksum = lzChecksum(std::span(bytes).subspan(sizeof header, header.graphBytes));
  }
  header.checksum = header.expectedChecksum();
  std::memcpy(bytes.data(), &header, sizeof header);
  return bytes;
}

}  // namespace lz::test
