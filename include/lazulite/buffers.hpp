// The caller's own memory, as the inputs and outputs of a served model.
#pragma once

#include "lazulite/shape.hpp"

namespace lz {

/// Dense row-major elements of `type`, aligned as one of them is. It is read during the call only.
struct InputBuffer {
  Type type;
  const void* data = nullptr;
};

/// Room for a result of exactly this type. It must overlap no other buffer of the call.
struct OutputBuffer {
  Type type;
  void* data = nullptr;
};

}  // namespace lz
