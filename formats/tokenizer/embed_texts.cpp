// Embeds texts in batches of similar length.
#include <algorithm>
#include <numeric>

#include "core/message.hpp"
#include "core/shape_math.hpp"
#include "lazulite/embeddings.hpp"
#include "lazulite/grad.hpp"
#include "lazulite/ops/creation.hpp"
#include "lazulite/ops/indexing.hpp"
#include "lazulite/ops/movement.hpp"
#include "lazulite/tokenizer.hpp"

namespace lz {

Tensor embedTexts(Module& encoder, const Tokenizer& tokenizer, const std::vector<std::string>& texts,
                  const EmbedTextsOptions& options) {
  // Each padded length has a plan, and padding costs little.
  constexpr int64_t kLengthStep = 16;
  if (options.batchSize < 1) fail("embedTexts: the batch size must be at least 1, not ", options.batchSize);
  std::vector<Encoding> encodings;
  encodings.reserve(texts.size());
  for (const std::string& text : texts)
    encodings.push_back(tokenizer.encode(text, {.maxLength = options.maxLength}));
  Ints order(texts.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int64_t index) { return encodings[index].ids.size(); });

  const NoGrad noGrad;
  const EmbedOptions pooling{options.pooling, options.normalize};
  if (texts.empty()) return slice(embed(encoder, zeros({1, 1}, DType::Int64), {}, pooling), 0, 0, 0).read();
  VARPS parts;
  for (auto next = order.begin(); next != order.end();) {
    std::vector<Encoding> rows;
    while (next != order.end() && std::ssize(rows) < options.batchSize)
      rows.push_back(std::move(encodings[*next++]));
    const int64_t longest = std::max<int64_t>(std::ssize(rows.back().ids), 1);
    const int64_t length =
        rows.size() == 1 ? longest : std::min(roundUp(longest, kLengthStep), options.maxLength);
    const EncodedBatch batch = tokenizer.pad(rows, {.length = length, .id = tokenizer.padId().value_or(0)});
    parts.push_back(
        constant(embed(encoder, constant(batch.ids), constant(batch.attentionMask), pooling).read()));
  }
  return take(concat(parts), constant(inversePermutation(order), {std::ssize(order)})).read();
}

}  // namespace lz
