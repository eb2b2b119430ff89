// From a language model's graph to the program of one step over a key-value cache.
#pragma once

#include "express/model.hpp"

namespace lz {

/// Its inputs are the `Input`s, then one for each slot of the model's eval graph, then each layer's cache. It
/// has no outputs: it updates the caches, and the logits if there is one token.
struct DecodingProgram {
  enum Input : uint8_t { kIds, kPositions, kLogits, kFirstSlot };

  Program program;
  Types caches;
};

/// The logits' last dimension. Throws unless the model takes token ids and gives logits.
int64_t vocabularyOf(const Model& model);

/// The model's operands for these ids: the ids, a mask of ones if it takes one, and `slots`.
VARPS operandsForIds(const Model& model, const VARP& ids, const VARPS& slots);

/// Composite ops are left as they are. Throws if the model's attention is not one that a cache serves.
DecodingProgram decodingProgram(const Model& model, const Types& slots, int64_t tokens, int64_t capacity);

}  // namespace lz
