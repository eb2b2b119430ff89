// The readers of ncnn and MNN.

#include "lazulite/lazulite.hpp"
#include "tests/fuzz/run_once.hpp"
#include "tests/fuzz/scratch.hpp"

namespace lz::fuzz {

void useNcnn(Bytes input) { runOnce(*Module::load(input)); }

void useMnn(Bytes input) { runOnce(*Module::load(input)); }

}  // namespace lz::fuzz
