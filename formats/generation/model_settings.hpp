// What a language model says about generating with it, and how a caller's options take its place.
#pragma once

#include "lazulite/generation.hpp"
#include "train/generation/sampler.hpp"

namespace lz {

struct ModelSettings {
  /// Whether it is one of our definitions, in which tokens meet only in causal attention.
  bool isKnownFamily = false;
  std::optional<int64_t> contextLength;
  /// Those of generation_config.json.
  GenerationOptions defaults;

  /// From the files that it carries, or the configuration that it was built from.
  explicit ModelSettings(const Module& model);

  SamplingRule samplingRule(const GenerationOptions& options) const;
  /// Throws if the context has no room for them.
  int64_t newTokens(const GenerationOptions& options, int64_t promptTokens) const;
};

}  // namespace lz
