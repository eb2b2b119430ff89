#include "lazulite/random_state.hpp"

#include <utility>

#include "core/fork_safe_mutex.hpp"
#include "core/hash.hpp"

namespace lz {
namespace {

RandomState& current() {
  static RandomState state;
  return state;
}

}  // namespace

void manualSeed(uint64_t seed) { setRandomState({seed, 0}); }

RandomState randomState() {
  const Lock lock(LockRank::Random);
  return current();
}

void setRandomState(RandomState state) {
  const Lock lock(LockRank::Random);
  current() = state;
}

uint64_t drawRandomKeys(uint64_t count) {
  const Lock lock(LockRank::Random);
  // Hashed, so that neighbouring seeds share no keys.
  return hashBytes(&current().seed, sizeof(uint64_t)) +
         std::exchange(current().counter, current().counter + count);
}

}  // namespace lz
