// The reader of torch.export's archives.

#include "lazulite/lazulite.hpp"
#include "tests/fuzz/run_once.hpp"
#include "tests/fuzz/scratch.hpp"

namespace lz::fuzz {

void usePt2(Bytes input) { runOnce(*Module::load(input)); }

}  // namespace lz::fuzz
