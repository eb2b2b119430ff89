// Attention a block of queries at a time, so that the scores never leave the cache. The gradient computes
// them again. A causal block skips the keys that none of its queries sees.
#include <limits>

#include "backend/gemm/gemm.hpp"
#include "backend/gemm/matmul.hpp"
#include "backend/scratch_layout.hpp"
#include "backend/sequence/sequence.hpp"
#include "backend/team.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/sequence/attention.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

#include "backend/tile/float_math-inl.hpp"
#include "backend/vector_loop-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lz::HWY_NAMESPACE {
namespace {

using Floats = hn::ScalableTag<float>;
constexpr int64_t kLanes = hn::MaxLanes(Floats{});
constexpr float kNever = -std::numeric_limits<float>::infinity();

// Turns the first `seen` scores into weights, and the rest into zeros. Rows are padded to whole vectors.
void softmaxRow(float* row, int64_t seen, int64_t count, float scale, const float* mask) {
  const Floats d;
  auto tops = hn::Set(d, kNever);
  forEachVector<float>(seen, [&](auto access, int64_t i) HWY_ATTR {
    auto score =
        hn::MulAdd(hn::Load(d, row + i), hn::Set(d, scale), mask ? access.load(mask + i) : hn::Zero(d));
    if constexpr (std::is_same_v<decltype(access), PartialVector>) {
      score = hn::IfThenElse(hn::FirstN(d, access.count), score, hn::Set(d, kNever));
    }
    hn::Store(score, d, row + i);
    tops = hn::Max(tops, score);
  });
  const float top = hn::ReduceMax(d, tops);
  const auto shift = hn::Set(d, top == kNever ? 0 : top);
  auto sums = hn::Zero(d);
  for (int64_t i = 0; i < seen; i += kLanes) {
    const auto power = math::exp(d, hn::Sub(hn::Load(d, row + i), shift));
    hn::Store(power, d, row + i);
    sums = hn::Add(sums, power);
  }
  const float sum = hn::ReduceSum(d, sums);
  const auto factor = hn::Set(d, sum == 0 ? 0 : 1 / sum);
  for (int64_t i = 0; i < count; i += kLanes) {
    hn::Store(i < seen ? hn::Mul(hn::Load(d, row + i), factor) : hn::Zero(d), d, row + i);
  }
}

// Turns the gradient of the weights into that of the unscaled scores.
void softmaxRowGradient(const float* weights, float* row, int64_t count, float scale) {
  const Floats d;
  auto sums = hn::Zero(d);
  forEachVector<float>(count, [&](auto access, int64_t i) HWY_ATTR {
    sums = hn::MulAdd(access.load(weights + i), access.load(row + i), sums);
  });
  const auto mean = hn::SumOfLanes(d, sums);
  for (int64_t i = 0; i < count; i += kLanes) {
    const auto weight = hn::Mul(hn::Load(d, weights + i), hn::Set(d, scale));
    hn::Store(hn::Mul(weight, hn::Sub(hn::Load(d, row + i), mean)), d, row + i);
  }
}

}  // namespace
}  // namespace lz::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lz {

HWY_EXPORT(softmaxRow);
HWY_EXPORT(softmaxRowGradient);

namespace {

class Attention final : public Kernel {
 public:
  explicit Attention(const KernelRequest& request)
      : backward_(request.op == Op::AttentionGradient),
        causal_(request.attributes.flag("causal")),
        scale_(static_cast<float>(request.attributes.real("scale"))),
        queries_(request.inputs[0].shape.end()[-2]),
        keys_(request.inputs[1].shape.end()[-2]),
        size_(request.inputs[0].shape.back()),
        valueSize_(request.inputs[2].shape.back()),
        keyHeads_(request.inputs[1].count() / (keys_ * size_)),
        groupRows_(request.inputs[0].count() / size_ / keyHeads_),
        // Enough rows to repay packing the keys, and for a causal mask few enough to skip most hidden ones.
        blockRows_(std::min(groupRows_,
                            roundUp(ceilDivide(groupRows_, ceilDivide(groupRows_, causal_ ? 72 : 132)), 6))),
        blocks_(ceilDivide(groupRows_, blockRows_)),
        // An odd number of cache lines, so that a column does not fall on a few cache sets.
        rowStride_((ceilDivide(keys_, 16) | 1) * 16),
        used_(request.used) {
    if (std::ssize(request.inputs) > maskInput()) {
      const Shape& mask = request.inputs[maskInput()].shape;
      const Shape& query = request.inputs[0].shape;
      maskRows_ = mask.end()[-2];
      maskOfHead_ = broadcastMatrixIndices({mask.begin(), mask.end() - 2}, {query.begin(), query.end() - 2});
    }
    const double products =
        static_cast<double>(keyHeads_ * (groupRows_ + 4)) * static_cast<double>(keys_ * (size_ + valueSize_));
    threads_ = static_cast<int>(std::min<int64_t>(threadsForProducts(products, request.threads),
                                                  backward_ ? keyHeads_ : keyHeads_ * blocks_));
    weights_ = scratch_.add<float>(blockRows_ * rowStride_, threads_);
    if (backward_) gradients_ = scratch_.add<float>(blockRows_ * rowStride_, threads_);
    const int64_t longest = std::max({keys_, size_, valueSize_, blockRows_});
    workspace_ = scratch_.add<float>(gemmWorkspace(longest, longest), threads_);
  }

  size_t scratchBytes() const override { return scratch_.bytes(); }

  void run(const Buffers& buffers) const override {
    if (backward_) {
      parallelFor(threads_, keyHeads_, [&](int thread, Range heads) {
        for (int64_t head = heads.begin; head < heads.end; ++head) differentiate(buffers, thread, head);
      });
      return;
    }
    parallelFor(threads_, keyHeads_ * blocks_, [&](int thread, Range tasks) {
      for (int64_t task = tasks.begin; task < tasks.end; ++task) {
        // Early and late blocks alternate, because a causal block's work grows with its position.
        const int64_t turn = task % blocks_;
        const Rows rows = rowsOf(task / blocks_, turn % 2 == 0 ? turn / 2 : blocks_ - 1 - turn / 2);
        const MatrixView<float> weights = findWeights(buffers, thread, rows);
        gemm(Gemm<float>{rows.count, valueSize_, rows.keys, weights, values(buffers, rows), nullptr,
                         buffers.output<float>() + rows.first * valueSize_, valueSize_},
             workspace_.in(buffers, thread));
      }
    });
  }

 private:
  // A block of the queries that share a key head, counted over all heads.
  struct Rows {
    int64_t keyHead;
    int64_t first;
    int64_t count;
    /// How many keys they see.
    int64_t keys;
  };

  int maskInput() const { return backward_ ? 4 : 3; }

  Rows rowsOf(int64_t keyHead, int64_t block) const {
    const int64_t first = block * blockRows_;
    const int64_t count = std::min(blockRows_, groupRows_ - first);
    return {keyHead, keyHead * groupRows_ + first, count,
            causal_ ? std::min({keys_, queries_, first % queries_ + count}) : keys_};
  }

  MatrixView<float> queries(const Buffers& buffers, const Rows& rows) const {
    return {buffers.input<float>(0) + rows.first * size_, size_};
  }
  MatrixView<float> keys(const Buffers& buffers, const Rows& rows) const {
    return {buffers.input<float>(1) + rows.keyHead * keys_ * size_, size_};
  }
  MatrixView<float> values(const Buffers& buffers, const Rows& rows) const {
    return {buffers.input<float>(2) + rows.keyHead * keys_ * valueSize_, valueSize_};
  }

  MatrixView<float> findWeights(const Buffers& buffers, int thread, const Rows& rows) const {
    float* weights = weights_.in(buffers, thread);
    gemm(Gemm<float>{rows.count, rows.keys, size_, queries(buffers, rows), keys(buffers, rows).transposed(),
                     nullptr, weights, rowStride_},
         workspace_.in(buffers, thread));
    for (int64_t i = 0; i < rows.count; ++i) {
      const int64_t head = (rows.first + i) / queries_;
      const int64_t query = (rows.first + i) % queries_;
      const float* mask = nullptr;
      if (!maskOfHead_.empty()) {
        mask = buffers.input<float>(maskInput()) +
               (maskOfHead_[head] * maskRows_ + (maskRows_ > 1 ? query : 0)) * keys_;
      }
      const int64_t seen = causal_ ? std::min(keys_, query + 1) : keys_;
      HWY_DYNAMIC_DISPATCH(softmaxRow)(weights + i * rowStride_, seen, rows.keys, scale_, mask);
    }
    return {weights, rowStride_};
  }

  void differentiate(const Buffers& buffers, int thread, int64_t keyHead) const {
    float* dKey = buffers.output<float>(1) + keyHead * keys_ * size_;
    float* dValue = buffers.output<float>(2) + keyHead * keys_ * valueSize_;
    std::fill_n(dKey, keys_ * size_, 0.0F);
    std::fill_n(dValue, keys_ * valueSize_, 0.0F);
    float* workspace = workspace_.in(buffers, thread);
    float* gradients = gradients_.in(buffers, thread);
    const MatrixView<float> dScores{gradients, rowStride_};
    for (int64_t block = 0; block < blocks_; ++block) {
      const Rows rows = rowsOf(keyHead, block);
      const MatrixView<float> weights = findWeights(buffers, thread, rows);
      const MatrixView<float> dy{buffers.input<float>(3) + rows.first * valueSize_, valueSize_};
      if (used_[2]) {
        gemm(Gemm<float>{rows.keys, valueSize_, rows.count, weights.transposed(), dy, nullptr, dValue,
                         valueSize_, true},
             workspace);
      }
      if (!used_[0] && !used_[1]) continue;
      gemm(Gemm<float>{rows.count, rows.keys, valueSize_, dy, values(buffers, rows).transposed(), nullptr,
                       gradients, rowStride_},
           workspace);
      for (int64_t i = 0; i < rows.count; ++i) {
        HWY_DYNAMIC_DISPATCH(softmaxRowGradient)(weights.from(i, 0).data, gradients + i * rowStride_,
                                                 rows.keys, scale_);
      }
      if (used_[0]) {
        gemm(Gemm<float>{rows.count, size_, rows.keys, dScores, keys(buffers, rows), nullptr,
                         buffers.output<float>(0) + rows.first * size_, size_},
             workspace);
      }
      if (used_[1]) {
        gemm(Gemm<float>{rows.keys, size_, rows.count, dScores.transposed(), queries(buffers, rows), nullptr,
                         dKey, size_, true},
             workspace);
      }
    }
  }

  bool backward_;
  bool causal_;
  float scale_;
  int64_t queries_;
  int64_t keys_;
  int64_t size_;
  int64_t valueSize_;
  /// Over the whole batch.
  int64_t keyHeads_;
  /// The queries of all the heads that share a key head.
  int64_t groupRows_;
  int64_t blockRows_;
  int64_t blocks_;
  int64_t rowStride_;
  std::vector<bool> used_;
  int64_t maskRows_ = 1;
  Ints maskOfHead_;
  int threads_ = 1;
  ScratchLayout scratch_;
  ScratchArray<float> weights_;
  ScratchArray<float> gradients_;
  ScratchArray<float> workspace_;
};

}  // namespace

KernelPtr makeAttention(const KernelRequest& request) { return makeKernelOf<Attention>(request); }

}  // namespace lz
#endif
