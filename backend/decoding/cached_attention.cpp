// Attention over a key-value cache, whose length is known only when it runs. Keys are kept as the panels that
// the matrix product reads, so a step packs nothing.
#include "backend/decoding/cached_attention.hpp"

#include <array>

#include "backend/gemm/gemm.hpp"
#include "backend/scratch_layout.hpp"
#include "backend/sequence/attention_rows.hpp"
#include "backend/team.hpp"
#include "core/ops/cached_attention.hpp"

namespace lz {
namespace {

class CachedAttentionKernel final : public Kernel, CachedAttention {
 public:
  explicit CachedAttentionKernel(const KernelRequest& request)
      : scale_(static_cast<float>(request.attributes.real("scale"))),
        heads_(request.inputs[kQuery].shape[1]),
        keyHeads_(request.inputs[kKey].shape[1]),
        tokens_(request.inputs[kQuery].shape[2]),
        size_(request.inputs[kQuery].shape[3]),
        capacity_(request.inputs[kCache].shape[2]),
        scoreStride_(capacity_ + kStridePadding),
        threads_(request.threads),
        queries_(scratch_.add<float>(kBlockRows * size_, threads_)),
        scores_(scratch_.add<float>(std::min(kBlockRows, rowsPerKeyHead()) * scoreStride_, threads_)),
        workspace_(scratch_.add<float>(gemmWorkspace(std::max(capacity_, size_), std::max(capacity_, size_)),
                                       threads_)) {}

  size_t scratchBytes() const override { return scratch_.bytes(); }
  bool canOverwrite(int output, int input) const override { return output == kNextCache && input == kCache; }

  void run(const Buffers& buffers) const override {
    auto* cache = buffers.output<float>(kNextCache);
    if (cache != buffers.input<float>(kCache))
      std::copy_n(buffers.input<float>(kCache), 2 * keyHeads_ * capacity_ * size_, cache);
    parallelFor(threadsFor(kCostOfStoring * keyHeads_ * tokens_ * size_, threads_), keyHeads_,
                [&](int, Range heads) {
                  for (int64_t head = heads.begin; head < heads.end; ++head) store(buffers, head);
                });

    const int64_t length = buffers.input<int64_t>(kPositions)[tokens_ - 1] + 1;
    const int64_t allRows = heads_ * tokens_;
    parallelFor(threadsFor(allRows * length * size_, threads_), allRows, [&](int thread, Range rows) {
      for (int64_t first = rows.begin; first < rows.end;) {
        const int64_t last = std::min({rows.end, first + kBlockRows, roundUp(first + 1, rowsPerKeyHead())});
        attend(buffers, {first, last}, thread);
        first = last;
      }
    });
  }

 private:
  // The scores of so many queries stay in L2 over a few thousand keys.
  static constexpr int64_t kBlockRows = 36;
  // Rows of scores then fall on different sets of L1.
  static constexpr int64_t kStridePadding = 16;
  // A key is stored an element at a time.
  static constexpr int64_t kCostOfStoring = 8;

  int64_t rowsPerKeyHead() const { return heads_ / keyHeads_ * tokens_; }
  float* keysOf(const Buffers& buffers, int64_t head) const {
    return buffers.output<float>(kNextCache) + head * capacity_ * size_;
  }
  float* valuesOf(const Buffers& buffers, int64_t head) const { return keysOf(buffers, keyHeads_ + head); }

  void store(const Buffers& buffers, int64_t head) const {
    for (int64_t token = 0; token < tokens_; ++token) {
      const int64_t position = buffers.input<int64_t>(kPositions)[token];
      const int64_t from = (head * tokens_ + token) * size_;
      const int64_t column = position % panelWidth_;
      float* key = keysOf(buffers, head) + (position - column) * size_ + column;
      for (int64_t i = 0; i < size_; ++i) key[i * panelWidth_] = buffers.input<float>(kKey)[from + i];
      std::copy_n(buffers.input<float>(kValue) + from, size_, valuesOf(buffers, head) + position * size_);
    }
  }

  /// `rows` count over heads and tokens, and share a key head.
  void attend(const Buffers& buffers, Range rows, int thread) const {
    const int64_t keyHead = rows.begin / rowsPerKeyHead();
    const auto seenBy = [&](int64_t row) { return buffers.input<int64_t>(kPositions)[row % tokens_] + 1; };
    int64_t length = 0;
    for (int64_t row = rows.begin; row < rows.end; ++row) length = std::max(length, seenBy(row));
    float* queries = queries_.in(buffers, thread);
    float* scores = scores_.in(buffers, thread);
    float* workspace = workspace_.in(buffers, thread);
    float* result = buffers.output<float>(kResult) + rows.begin * size_;
    const float* values = valuesOf(buffers, keyHead);

    scaleRows({buffers.input<float>(kQuery) + rows.begin * size_, size_, queries, size_, rows.size(), size_},
              scale_);
    gemm(Gemm<float>{.rows = rows.size(),
                     .columns = roundUp(length, panelWidth_),
                     .depth = size_,
                     .a = {queries, size_},
                     .packedB = keysOf(buffers, keyHead),
                     .c = scores,
                     .cStride = scoreStride_,
                     .next = values,
                     .nextCount = length * size_},
         workspace);
    std::array<float, kBlockRows> factors{};
    for (int64_t i = 0; i < rows.size(); ++i)
      factors[i] = exponentiate({scores + i * scoreStride_, seenBy(rows.begin + i), length});
    gemm(Gemm<float>{.rows = rows.size(),
                     .columns = size_,
                     .depth = length,
                     .a = {scores, scoreStride_},
                     .b = {values, size_},
                     .c = result,
                     .cStride = size_},
         workspace);
    scaleRows({result, size_, result, size_, rows.size(), size_}, 1, factors.data());
  }

  float scale_;
  int64_t heads_;
  int64_t keyHeads_;
  int64_t tokens_;
  int64_t size_;
  int64_t capacity_;
  int64_t scoreStride_;
  int64_t panelWidth_ = panelFormat<float>().width;
  int threads_;
  ScratchLayout scratch_;
  ScratchArray<float> queries_;
  ScratchArray<float> scores_;
  ScratchArray<float> workspace_;
};

}  // namespace

KernelPtr makeCachedAttention(const KernelRequest& request) {
  return makeKernelOf<CachedAttentionKernel>(request);
}

}  // namespace lz
