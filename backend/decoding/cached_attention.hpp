// The kernel of attention over a key-value cache.
#pragma once

#include "backend/kernel.hpp"

namespace lz {

KernelPtr makeCachedAttention(const KernelRequest& request);

}  // namespace lz
