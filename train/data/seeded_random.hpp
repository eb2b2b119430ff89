// Random numbers that depend on their seeds alone, and are the same on every platform.
#pragma once

#include <cstdint>
#include <span>
#include <utility>

namespace lz {

/// SplitMix64, whose state is one word, so that each sample can afford a stream of its own.
class SeededRandom {
 public:
  explicit SeededRandom(uint64_t seed, uint64_t stream = 0) : state_(mix(mix(seed + kIncrement) + stream)) {}

  uint64_t operator()() { return mix(state_ += kIncrement); }
  /// In [0, count).
  int64_t below(int64_t count) { return static_cast<int64_t>((*this)() % static_cast<uint64_t>(count)); }
  /// In [low, high).
  double uniform(double low = 0, double high = 1) {
    return low + (high - low) * static_cast<double>((*this)() >> 11) * 0x1p-53;
  }

 private:
  static constexpr uint64_t kIncrement = 0x9E3779B97F4A7C15;

  static uint64_t mix(uint64_t bits) {
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
    return bits ^ bits >> 31;
  }

  uint64_t state_;
};

/// The standard does not fix what `std::shuffle` does with its generator.
template <typename Random>
void shuffleWith(Random& random, std::span<int64_t> order) {
  for (size_t left = order.size(); left > 1; --left) std::swap(order[left - 1], order[random() % left]);
}

}  // namespace lz
