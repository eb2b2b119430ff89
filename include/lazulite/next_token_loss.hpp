// The loss of a causal language model.
#pragma once

#include "lazulite/varp.hpp"

namespace lz {

/// The mean cross-entropy of `logits` [N, T, vocabulary] at each position with the next of `ids` [N, T].
/// A token whose `mask` is 0, such as padding or a prompt, or whose id is -100, is not predicted.
VARP nextTokenLoss(const VARP& logits, const VARP& ids, const VARP& mask = {});

}  // namespace lz
