// The kernel of a `Chunked` op: each thread runs a plan of its own on one chunk after another.
#pragma once

#include "backend/kernel.hpp"

namespace lz {

KernelPtr makeChunkedKernel(const KernelRequest& request);

}  // namespace lz
