// Chooses the next token from its logits.
#include "train/generation/sampler.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/message.hpp"

namespace lz {
namespace {

/// The likeliest tokens, best first. Of equal ones the lower id wins.
Ints likeliestTokens(std::span<const float> logits, Ints ids, int64_t count) {
  const auto isBetter = [&](int64_t a, int64_t b) {
    return std::pair(logits[b], a) < std::pair(logits[a], b);
  };
  std::partial_sort(ids.begin(), ids.begin() + count, ids.end(), isBetter);
  ids.resize(count);
  return ids;
}

}  // namespace

Sampler::Sampler(const SamplingRule& rule, uint64_t seed, const Ints& prompt)
    : rule_(rule), random_(seed), seen_(prompt.begin(), prompt.end()) {
  const auto require = [](bool holds, const char* name, const char* range, double value) {
    if (!holds || !std::isfinite(value)) fail(name, " must be ", range, ", but is ", value);
  };
  require(rule.temperature >= 0, "the temperature", "0 or more", rule.temperature);
  require(rule.topK >= 0, "top-k", "positive, or 0 for all tokens", static_cast<double>(rule.topK));
  require(rule.topP >= 0 && rule.topP <= 1, "top-p", "from 0 to 1", rule.topP);
  require(rule.minP >= 0 && rule.minP <= 1, "min-p", "from 0 to 1", rule.minP);
  require(rule.repetitionPenalty > 0, "the repetition penalty", "positive", rule.repetitionPenalty);
}

int64_t Sampler::choose(Tensor logits) {
  const std::span<float> scores = logits.mutableValues<float>();
  if (const auto penalty = static_cast<float>(rule_.repetitionPenalty); penalty != 1) {
    for (const int64_t id : seen_) scores[id] = scores[id] < 0 ? scores[id] * penalty : scores[id] / penalty;
  }
  int64_t best = 0;
  float top = scores[0];
  for (int64_t id = 0; id < std::ssize(scores); ++id) {
    if (scores[id] <= top) continue;
    best = id;
    top = scores[id];
    if (std::isnan(top)) break;
  }
  if (!std::isfinite(top)) fail("the model gave the logit ", top, " for token ", best);
  const int64_t chosen = rule_.temperature == 0 ? best : draw(scores, top);
  seen_.insert(chosen);
  return chosen;
}

int64_t Sampler::draw(std::span<const float> logits, float top) {
  const auto weightOf = [&](int64_t id) { return std::exp((logits[id] - top) / rule_.temperature); };
  const auto totalOf = [&](const Ints& ids) {
    return std::accumulate(ids.begin(), ids.end(), 0.0,
                           [&](double sum, int64_t id) { return sum + weightOf(id); });
  };
  Ints ids(logits.size());
  std::iota(ids.begin(), ids.end(), 0);
  if (rule_.topK > 0) ids = likeliestTokens(logits, std::move(ids), std::min(rule_.topK, std::ssize(logits)));
  const auto keepFrom = [&](double leastWeight) {
    const double least = top + rule_.temperature * std::log(leastWeight);
    std::erase_if(ids, [&](int64_t id) { return logits[id] < least; });
  };

  if (rule_.topP < 1) {
    double missing = rule_.topP * totalOf(ids);
    // Tokens below this cannot add up to what is cut off, so they need no sorting.
    keepFrom((1 - rule_.topP) / static_cast<double>(ids.size()));
    const int64_t count = std::ssize(ids);
    ids = likeliestTokens(logits, std::move(ids), count);
    ids.erase(
        std::find_if(ids.begin(), ids.end() - 1, [&](int64_t id) { return (missing -= weightOf(id)) <= 0; }) +
            1,
        ids.end());
  }
  if (rule_.minP > 0) keepFrom(rule_.minP);
  double left = random_.uniform(0, totalOf(ids));
  return *std::find_if(ids.begin(), ids.end() - 1, [&](int64_t id) { return (left -= weightOf(id)) < 0; });
}

}  // namespace lz
