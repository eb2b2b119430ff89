// Lets long work on a graph be cancelled, as a plan can be between its kernels.
#pragma once

#include "backend/observers.hpp"

namespace lz {

/// Throws `Interrupted` if the interrupt check says so. The caller must not hold the graph lock.
inline void allowInterruption() {
  if (observers().checksForInterrupt) pollForInterrupt();
}

}  // namespace lz
