// What an optimizer keeps for one parameter.
#pragma once

#include "lazulite/optim/optimizer.hpp"
#include "train/optim/kept_gradient.hpp"

namespace lz {

struct Optimizer::Member {
  /// Half-precision parameters are updated, and their state is kept, in float32.
  DType computeType() const { return promote(parameter.dtype(), DType::Float32); }

  VARP parameter;
  size_t group = 0;
  std::shared_ptr<KeptGradient> gradient;
  int64_t steps = 0;
  /// Made at the first step at which the parameter is trainable. It outlives a setting that is turned off.
  std::map<std::string, VARP> stateByName;
  /// The part of `stateByName` that the update uses while its group's settings have `variant`.
  VARPS state;
  std::optional<uint64_t> variant;
};

}  // namespace lz
