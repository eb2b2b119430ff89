// The reader of torch.export's archives. Its graphs may also hold TorchScript's ops.

#include "lazulite/pipeline_module.hpp"
#include "tests/fuzz/listed_zip.hpp"
#include "tests/fuzz/run_once.hpp"

namespace lz::fuzz {

void usePt2(Bytes input) { runOnce(*Module::load(zipListedBy(input))); }

}  // namespace lz::fuzz
