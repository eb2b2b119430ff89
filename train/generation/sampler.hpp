// Chooses the next token from its logits, with transformers' rules in their order.
#pragma once

#include <unordered_set>

#include "lazulite/tensor.hpp"
#include "train/data/seeded_random.hpp"

namespace lz {

/// See `GenerationOptions`. A temperature of 0 takes the likeliest token.
struct SamplingRule {
  double temperature = 0;
  int64_t topK = 0;
  double topP = 1;
  double minP = 0;
  double repetitionPenalty = 1;
};

class Sampler {
 public:
  /// Throws for a setting that is out of its range.
  Sampler(const SamplingRule& rule, uint64_t seed, const Ints& prompt);

  int64_t choose(Tensor logits);

 private:
  int64_t draw(std::span<const float> logits, float top);

  SamplingRule rule_;
  SeededRandom random_;
  std::unordered_set<int64_t> seen_;
};

}  // namespace lz
