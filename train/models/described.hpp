// A model that remembers what it was built from, so that it can be saved as a Hugging Face folder.
#pragma once

#include "lazulite/models/tasks.hpp"

namespace lz {

struct Described {
  explicit Described(Architecture builtFrom) : architecture(std::move(builtFrom)) {}

  Architecture architecture;
};

}  // namespace lz
