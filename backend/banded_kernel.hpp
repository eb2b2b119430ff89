// Runs the chains that `bandLayers` makes.
#pragma once

#include "backend/kernel.hpp"

namespace lz {

KernelPtr makeBandedKernel(const KernelRequest& request);

}  // namespace lz
