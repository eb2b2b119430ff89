// The ONNX reader. The model has a file "weights" beside it, for its external data.

#include <vector>

#include "lazulite/lazulite.hpp"
#include "tests/fuzz/run_once.hpp"
#include "tests/fuzz/scratch.hpp"

namespace lz::fuzz {

void useOnnx(Bytes input) {
  [[maybe_unused]] static const auto kWeights = scratchFile("weights", std::vector(64, std::byte{1}));
  runOnce(*Module::load(scratchFile("model.onnx", input)));
}

}  // namespace lz::fuzz
