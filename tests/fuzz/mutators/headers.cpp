// Changes the text header of an array file, and keeps its length right.

#include <cstdint>
#include <cstring>

#include "tests/fuzz/mutators/mutators.hpp"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer fixes the name.
extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t capacity);

namespace lz::fuzz {
namespace {

/// The header follows its length, which is a `Length` at `lengthAt`.
template <typename Length>
std::string mutateHeader(Bytes input, size_t lengthAt) {
  constexpr size_t kRoomToGrow = 32;
  std::string file(reinterpret_cast<const char*>(input.data()), input.size());
  const size_t start = lengthAt + sizeof(Length);
  Length length = 0;
  if (file.size() > start) std::memcpy(&length, &file[lengthAt], sizeof length);
  if (length == 0 || length > file.size() - start) return {};
  std::string header = file.substr(start, length) + std::string(kRoomToGrow, ' ');
  header.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(header.data()), length, header.size()));
  file.replace(start, length, header);
  length = static_cast<Length>(header.size());
  std::memcpy(&file[lengthAt], &length, sizeof length);
  return file;
}

}  // namespace

std::string mutateSafetensors(Bytes input, unsigned seed) {
  return seed % 4 == 0 ? "" : mutateHeader<uint64_t>(input, 0);
}

std::string mutateNpy(Bytes input, unsigned seed) {
  return seed % 2 == 0 ? "" : mutateHeader<uint16_t>(input, 8);
}

}  // namespace lz::fuzz
