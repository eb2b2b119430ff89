// The table of readers that take files from outside, as the fuzzer and the replay of its corpus call them.
#pragma once

#include <cstddef>
#include <span>
#include <string_view>

namespace lz::fuzz {

using Bytes = std::span<const std::byte>;

struct Reader {
  /// Also the name of its folder under corpus/.
  std::string_view name;
  /// Reads the input, and uses what it got as a program would.
  void (*use)(Bytes input);
};

std::span<const Reader> readers();

/// False if the library refuses the input with an error of its own, or runs out of memory. Any other
/// exception is a fault, and passes through.
bool accepts(const Reader& reader, Bytes input);

void useLz(Bytes input);
void useCheckpoint(Bytes input);
void useSafetensors(Bytes input);
void useNpy(Bytes input);
void useIdx(Bytes input);
void useOnnx(Bytes input);
void usePt2(Bytes input);
void useNcnn(Bytes input);
void useMnn(Bytes input);
void usePipeline(Bytes input);

}  // namespace lz::fuzz
