// One vector for each text, from an encoder such as MiniLM.
#pragma once

#include <string>
#include <vector>

#include "lazulite/module.hpp"

namespace lz {

class Tokenizer;

enum class Pooling : uint8_t {
  /// Over the tokens that are not padding.
  Mean,
  /// The first token, such as [CLS].
  First,
};

struct EmbedOptions {
  Pooling pooling = Pooling::Mean;
  /// To length 1, so that a dot product is the cosine.
  bool normalize = true;
};

/// [texts, features] for `ids` and `mask` [texts, tokens]; the mask is 0 at padding, and may be empty if
/// there is none. The encoder's first output is [texts, tokens, features]. It gets the ids and the mask, in
/// this order unless it declares "input_ids", "attention_mask" or "token_type_ids". The result can be
/// differentiated.
VARP embed(Module& encoder, const VARP& ids, const VARP& mask = {}, const EmbedOptions& options = {});

struct EmbedTextsOptions {
  Pooling pooling = Pooling::Mean;
  bool normalize = true;
  /// Longer texts are cut to this many tokens.
  int64_t maxLength = 512;
  int64_t batchSize = 32;
};

/// `embed` for any number of texts, in their order. Part of `lazulite::lazulite`, not of `lazulite::runtime`.
Tensor embedTexts(Module& encoder, const Tokenizer& tokenizer, const std::vector<std::string>& texts,
                  const EmbedTextsOptions& options = {});

}  // namespace lz
