// The reader of pipeline configs.

#include "lazulite/lazulite.hpp"
#include "tests/fuzz/run_once.hpp"
#include "tests/fuzz/scratch.hpp"

namespace lz::fuzz {

void usePipeline(Bytes input) { const Pipeline pipeline{pipelines::Package(input)}; }

}  // namespace lz::fuzz
