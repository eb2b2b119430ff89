// A language model's logits for the next token, from a key-value cache. `Generator` builds on it; use it
// directly for a decoding rule of your own, or with `lazulite::runtime`.
#pragma once

#include <memory>
#include <optional>

#include "lazulite/module.hpp"

namespace lz {

/// The keys and values of the tokens that a `Decoder` has seen.
struct KeyValueCache;

struct DecoderOptions {
  /// The most tokens that the model can see.
  std::optional<int64_t> contextLength = {};
  /// Whether to compare a few tokens' logits with those of the model's own `forward`, which shows if tokens
  /// meet anywhere but in causal attention.
  bool checksModel = true;
  /// That of an earlier decoder, which must not be used again. Its tokens are kept if the model is unchanged.
  std::shared_ptr<KeyValueCache> cache = {};
};

/// For one sequence, and one thread at a time. Decoders of one model share its weights and plans.
class Decoder {
 public:
  /// `model` takes token ids [batch, tokens] and gives logits [batch, tokens, vocabulary]. The decoder runs
  /// it in eval mode, with the graph and the weights that it has now.
  explicit Decoder(Module& model, const DecoderOptions& options = {});
  ~Decoder();
  Decoder(Decoder&& other) noexcept;
  Decoder& operator=(Decoder&& other) noexcept;

  /// The float32 logits [vocabulary] for the token that follows `ids`. What `ids` has in common with the last
  /// call's, from the start on, is not computed again.
  Tensor logitsAfter(const Ints& ids);

  int64_t vocabularySize() const;
  const std::shared_ptr<KeyValueCache>& cache() const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace lz
