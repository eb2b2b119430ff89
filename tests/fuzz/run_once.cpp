#include "tests/fuzz/run_once.hpp"

#include <algorithm>

#include "lazulite/ops/creation.hpp"

namespace lz::fuzz {

void runOnce(Module& model) {
  constexpr int64_t kFreeSize = 4;
  VARPS inputs;
  for (auto [name, type] : model.info().inputs) {
    std::ranges::replace(type.shape, kFree, kFreeSize);
    inputs.push_back(constant(ones(type.shape, type.dtype).read()));
  }
  read(model.forward(inputs));
}

}  // namespace lz::fuzz
