#include "tests/fuzz/readers.hpp"

#include <array>
#include <ctime>
#include <new>

#include "lazulite/error.hpp"
#include "lazulite/inspect.hpp"

namespace lz::fuzz {

std::span<const Reader> readers() {
  static constexpr auto kReaders = std::to_array<Reader>({
      {"lz", useLz},
      {"checkpoint", useCheckpoint},
      {"safetensors", useSafetensors},
      {"npy", useNpy},
      {"idx", useIdx},
      {"onnx", useOnnx},
      {"pt2", usePt2},
      {"ncnn", useNcnn},
      {"mnn", useMnn},
      {"pipeline", usePipeline},
  });
  return kReaders;
}

bool accepts(const Reader& reader, Bytes input) {
  // A valid model may loop for ever. The limit is on CPU time, so that a busy machine gives the same verdict.
  const std::clock_t deadline = std::clock() + 2 * CLOCKS_PER_SEC;
  setInterruptCheck([deadline] { return std::clock() > deadline; });
  try {
    reader.use(input);
    return true;
  } catch (const Error&) {
    return false;
  } catch (const std::bad_alloc&) {
    return false;
  }
}

}  // namespace lz::fuzz
