// The fused float32 kernels of attention and recurrent layers.
#pragma once

#include "backend/kernel.hpp"

namespace lz {

/// For `Op::FusedAttention` and `Op::AttentionGradient`.
KernelPtr makeAttention(const KernelRequest& request);
KernelPtr makeRecurrent(const KernelRequest& request);
KernelPtr makeRecurrentGradient(const KernelRequest& request);

}  // namespace lz
