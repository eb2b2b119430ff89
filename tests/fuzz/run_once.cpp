#include "tests/fuzz/run_once.hpp"

#include "lazulite/ops/creation.hpp"

namespace lz::fuzz {

void runOnce(Module& model, const ShapesByName& likely) {
  constexpr int64_t kFreeSize = 4;
  VARPS inputs;
  for (auto [name, type] : model.info().inputs) {
    const bool isGiven = likely.contains(name) && likely.at(name).size() == type.shape.size();
    for (int axis = 0; axis < type.rank(); ++axis) {
      if (type.shape[axis] == kFree) type.shape[axis] = isGiven ? likely.at(name)[axis] : kFreeSize;
    }
    inputs.push_back(constant(ones(type.shape, type.dtype).read()));
  }
  read(model.forward(inputs));
}

}  // namespace lz::fuzz
