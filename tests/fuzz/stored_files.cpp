// The readers of our own files, and of plain arrays.

#include "lazulite/lazulite.hpp"
#include "tests/fuzz/run_once.hpp"
#include "tests/fuzz/scratch.hpp"

namespace lz::fuzz {

void useLz(Bytes input) { runOnce(*Module::load(input)); }

void useCheckpoint(Bytes input) {
  Linear model(2, 2);
  loadCheckpoint(scratchFile("checkpoint", input), model);
}

void useSafetensors(Bytes input) { loadSafetensors(scratchFile("model.safetensors", input)); }

void useNpy(Bytes input) { readNpy(scratchFile("array.npy", input)); }

void useIdx(Bytes input) { readIdx(scratchFile("array.idx", input)); }

}  // namespace lz::fuzz
