// Pools an encoder's states. No handle to them outlives the call, so that a plan can leave out the padding.
#include "core/message.hpp"
#include "lazulite/embeddings.hpp"
#include "lazulite/ops/creation.hpp"
#include "lazulite/ops/elementwise.hpp"
#include "lazulite/ops/movement.hpp"
#include "lazulite/ops/normalization.hpp"
#include "lazulite/ops/reduction.hpp"
#include "lazulite/ops/reshape.hpp"

namespace lz {
namespace {

VARPS encoderInputs(const Module& encoder, const VARP& ids, const VARP& mask) {
  const std::vector<Named<Type>> declared = encoder.info().inputs;
  if (declared.empty()) return {ids, mask};
  VARPS inputs;
  for (const auto& [name, type] : declared) {
    const size_t place = name == "input_ids" ? 0 : name == "attention_mask" ? 1 : inputs.size();
    if (name != "token_type_ids" && place > 1)
      fail("embed: the encoder's input \"", name,
           "\" is none of input_ids, attention_mask and token_type_ids");
    inputs.push_back(cast(name == "token_type_ids" ? zerosLike(ids) : place == 0 ? ids : mask, type.dtype));
  }
  return inputs;
}

}  // namespace

VARP embed(Module& encoder, const VARP& ids, const VARP& mask, const EmbedOptions& options) {
  const Type tokens = ids.type();
  if (tokens.rank() != 2 || (mask && mask.type().shape != tokens.shape)) {
    fail<ShapeError>("embed: the ids and the mask are [texts, tokens], not ", tokens.shape,
                     mask ? message(" and ", mask.type().shape) : "");
  }
  if (!isInteger(tokens.dtype)) fail<TypeError>("embed: the ids must be integers, not ", tokens.dtype);
  const VARP real = mask ? mask : onesLike(ids);
  const VARP states = encoder.forward(encoderInputs(encoder, ids, real)).at(0);
  if (states.rank() != 3) {
    fail<ShapeError>("embed: the encoder's first output must be [texts, tokens, features], but is ",
                     states.type().shape, "; load it without a head");
  }
  const VARP weights = unsqueeze(cast(cast(real, DType::Bool), states.dtype()), {2});
  const VARP pooled = options.pooling == Pooling::First
                          ? select(states, 1, 0)
                          : sum(states * weights, {1}) / maximum(sum(weights, {1}), 1);
  return options.normalize ? normalize(pooled) : pooled;
}

}  // namespace lz
