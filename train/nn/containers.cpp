// Modules that hold other modules, or a function.
#include "lazulite/nn/containers.hpp"

namespace lz {

VARPS Sequential::onForward(const VARPS& inputs) {
  VARPS values = inputs;
  for (const auto& layer : children()) values = layer.value->forward(values);
  return values;
}

VARPS Lambda::onForward(const VARPS& inputs) {
  requireInputs(inputs, 1, 1);
  return {function_(inputs[0])};
}

}  // namespace lz
