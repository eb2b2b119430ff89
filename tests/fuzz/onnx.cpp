// The ONNX reader.

#include "lazulite/lazulite.hpp"
#include "tests/fuzz/run_once.hpp"
#include "tests/fuzz/scratch.hpp"

namespace lz::fuzz {

void useOnnx(Bytes input) { runOnce(*Module::load(input)); }

}  // namespace lz::fuzz
