// The process's random state, from which every random op and initialiser draws.
#pragma once

#include <cstdint>

namespace lz {

struct RandomState {
  uint64_t seed = 0;
  /// The number of keys drawn since the seed was set.
  uint64_t counter = 0;
};

void manualSeed(uint64_t seed);
RandomState randomState();
void setRandomState(RandomState state);
/// The first of `count` consecutive keys that no other draw gets. Hash a key before using its bits.
uint64_t drawRandomKeys(uint64_t count = 1);

}  // namespace lz
