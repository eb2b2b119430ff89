// Shifts the labels rather than the logits, which are the largest tensor of a step and so are never copied.
#include "lazulite/next_token_loss.hpp"

#include "core/message.hpp"
#include "lazulite/ops/elementwise.hpp"
#include "lazulite/ops/losses.hpp"
#include "lazulite/ops/movement.hpp"
#include "lazulite/ops/reshape.hpp"

namespace lz {

VARP nextTokenLoss(const VARP& logits, const VARP& ids, const VARP& mask) {
  const Shape scores = logits.type().shape;
  const Shape tokens = ids.type().shape;
  if (scores.size() != 3 || tokens != Shape{scores[0], scores[1]} || (mask && mask.type().shape != tokens)) {
    fail<ShapeError>(
        "nextTokenLoss: logits [N, T, vocabulary] go with ids and a mask [N, T], but the shapes are ", scores,
        " and ", tokens, mask ? message(" and ", mask.type().shape) : "");
  }
  if (!isInteger(ids.dtype())) fail<TypeError>("nextTokenLoss: the ids must be integers, not ", ids.dtype());
  const int64_t ignored = CrossEntropyOptions().ignoreIndex;
  const VARP wide = cast(ids, DType::Int64);
  const VARP labels = mask ? where(cast(mask, DType::Bool), wide, ignored) : wide;
  const VARP next = pad(slice(labels, 1, 1), {0, 0}, {0, 1}, PadMode::Constant, ignored);
  return crossEntropy(flatten(logits, 0, 1), flatten(next));
}

}  // namespace lz
