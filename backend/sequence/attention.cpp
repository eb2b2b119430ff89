// Attention a block of queries at a time, so that neither the scores nor dropout's mask leave the cache. The
// gradient computes both again. A block skips the last keys if a causal or a padding mask hides them, and
// the last queries are skipped if nothing reads their results.
#include <array>
#include <limits>
#include <numeric>

#include "backend/gemm/matmul.hpp"
#include "backend/gemm/micro_kernel.hpp"
#include "backend/parallel_tasks.hpp"
#include "backend/random/stream.hpp"
#include "backend/scratch_layout.hpp"
#include "backend/sequence/attention_rows.hpp"
#include "backend/sequence/sequence.hpp"
#include "backend/team.hpp"
#include "core/ops/fused_attention.hpp"

namespace lz {
namespace {

using enum FusedAttention::Input;

int64_t integerOr(const Attributes& attributes, std::string_view name, int64_t otherwise) {
  return attributes.has(name) ? attributes.integer(name) : otherwise;
}

// Where the rows of an operand [..., heads, positions, size] lie. Heads are counted over the whole batch.
struct Heads {
  Heads(const KernelRequest& request, int input)
      : shape(request.inputs[input].shape),
        inside(((integerOr(request.attributes, FusedAttention::kHeadsInside, 0) >> input) & 1) != 0) {
    if (inside) std::swap(shape.end()[-3], shape.end()[-2]);
  }

  int64_t size() const { return shape.back(); }
  int64_t positions() const { return shape.end()[-2]; }
  int64_t count() const { return elementCount(shape) / (positions() * size()); }
  int64_t rowStride() const { return inside ? shape.end()[-3] * size() : size(); }
  int64_t offset(int64_t head, int64_t position = 0) const {
    const int64_t place = inside ? head % shape.end()[-3] : 0;
    return ((head - place) * positions() + place) * size() + position * rowStride();
  }

  Shape shape;
  bool inside;
};

// One head's keys or values as the right operand of many products, which may use only its first rows or
// columns. It is packed if there is memory for that.
class RightOperand {
 public:
  RightOperand(MatrixView<float> plain, int64_t rows, int64_t columns, float* packed)
      : plain_(plain), rows_(rows), columns_(columns), packed_(packed) {
    if (packed) packMatrix(plain, rows, columns, packed);
  }

  void multiply(Gemm<float> product, float* workspace) const {
    product.b = plain_;
    if (!packed_) return gemm(product, workspace);
    // Of long sequences, as much as stays in L2 while the rows pass over it.
    constexpr int64_t kChunk = 384;
    const PanelFormat format = panelFormat<float>();
    Gemm<float> block = product;
    for (int64_t column = 0; column < product.columns; column += kChunk) {
      block.columns = std::min(kChunk, product.columns - column);
      block.c = product.c + column;
      const int64_t tail = column + (block.columns & -format.width);
      const int64_t tailWidth = format.widthAt(tail, columns_);
      for (int64_t k = 0; k < product.depth; k += kChunk) {
        block.depth = std::min(kChunk, product.depth - k);
        block.a = product.a.from(0, k);
        block.accumulate = k > 0;
        multiplyPanels(block, {packed_ + column * rows_ + k * format.width, format.width * rows_,
                               format.width, packed_ + tail * rows_ + k * tailWidth, tailWidth});
      }
    }
  }

 private:
  MatrixView<float> plain_;
  int64_t rows_;
  int64_t columns_;
  const float* packed_;
};

// What both directions share. A task is one key head, or every few blocks of its queries.
class Attention : public Kernel {
 public:
  size_t scratchBytes() const final { return scratch.bytes(); }

 protected:
  // Some queries, in each of the heads that share a key head: one head's rows after another's.
  struct QueryBlock {
    int64_t keyHead;
    int64_t first;
    int64_t count;
    int64_t rows;
    /// How many keys they see.
    int64_t keys;
    bool opensTask;
  };

  struct Task {
    const Buffers& buffers;
    int thread;
    int64_t keyHead;
    int part;
    /// Those before the padding.
    int64_t queries;
    int64_t keys;

    template <typename T>
    T* operator[](const ScratchArray<T>& array) const {
      return array.in(buffers, thread);
    }
  };

  explicit Attention(const KernelRequest& request)
      : query(request, kQuery),
        key(request, kKey),
        value(request, kValue),
        scale(static_cast<float>(request.attributes.real("scale"))),
        scoreStride(inOddLines(key.positions())),
        form_(request.op, request.attributes, request.inputs.size()),
        causal_(request.attributes.flag("causal")),
        kept_(form_.drops ? 1 - request.attributes.real("dropout") : 1),
        group_(query.count() / key.count()),
        firstQuery_(integerOr(request.attributes, FusedAttention::kFirstQuery, 0)),
        allQueries_(integerOr(request.attributes, FusedAttention::kAllQueries, query.positions())),
        liveQueries_(integerOr(request.attributes, FusedAttention::kLiveQueries, 0)),
        liveKeys_(integerOr(request.attributes, FusedAttention::kLiveKeys, 0)) {
    if (form_.hasMask) {
      const Shape& mask = request.inputs[form_.mask].shape;
      maskRows_ = mask.end()[-2];
      maskOfHead_ = broadcastMatrixIndices({mask.begin(), mask.end() - 2},
                                           {query.shape.begin(), query.shape.end() - 2});
    }
    // Under a causal mask, small blocks skip most of the hidden keys.
    const int64_t queries = query.positions();
    const int64_t blocks = ceilDivide(queries * group_, causal_ && queries <= 512 ? 48 : 72);
    const int64_t wholeTiles = kGemmTileRows / std::gcd<int64_t>(kGemmTileRows, group_);
    blockQueries_ = std::min(queries, roundUp(ceilDivide(queries, blocks), wholeTiles));
    blockRows = blockQueries_ * group_;

    const double products = static_cast<double>(key.count() * (queries * group_ + 4)) *
                            static_cast<double>(key.positions() * (key.size() + value.size()));
    threads = threadsForProducts(products, request.threads);
    if (key.count() < int64_t{4} * threads) {
      parts = static_cast<int>(
          std::min(threads / std::gcd<int64_t>(threads, key.count()), ceilDivide(queries, blockQueries_)));
    }
    threads = static_cast<int>(std::min<int64_t>(threads, key.count() * parts));

    weights = scratch.add<float>(blockRows * scoreStride, threads);
    if (form_.drops) keeps_ = scratch.add<bool>(blockRows * scoreStride, threads);
    factors = scratch.add<float>(blockRows, threads);
    scaledQueries = scratch.add<float>(blockRows * key.size(), threads);
    blockResult = scratch.add<float>(blockRows * std::max(key.size(), value.size()), threads);
    const int64_t longest = std::max({key.positions(), key.size(), value.size(), blockRows});
    workspace = scratch.add<float>(gemmWorkspace(longest, longest), threads);
  }

  ScratchArray<float> addPacked(const Heads& heads) {
    const PanelFormat format = panelFormat<float>();
    return scratch.add<float>(packs() ? format.padded(heads.positions()) * format.padded(heads.size()) : 0,
                              threads);
  }

  void forEachTask(const Buffers& buffers, FunctionRef<void(const Task&)> work) const {
    const auto workOn = [&](int thread, Range tasks) {
      for (int64_t task = tasks.begin; task < tasks.end; ++task) {
        const int64_t head = task / parts;
        // Every part keeps a block, with which it starts its sums.
        const int64_t queries =
            std::max(lengthOf(buffers, liveQueries_, query, head), (parts - 1) * blockQueries_ + 1);
        work({buffers, thread, head, static_cast<int>(task % parts), queries,
              std::min(unpaddedKeys(buffers, head), lengthOf(buffers, liveKeys_, key, head))});
      }
    };
    const int64_t tasks = key.count() * parts;
    if (!form_.hasMask && liveQueries_ == 0) return parallelFor(threads, tasks, workOn);
    // Sequences differ in length. Neighbouring heads stay together, since they share pages.
    const int64_t together = std::clamp<int64_t>(tasks / (int64_t{8} * threads), 1, 8);
    parallelTasks(threads, ceilDivide(tasks, together), [&](int thread, int64_t index) {
      workOn(thread, {index * together, std::min(tasks, (index + 1) * together)});
    });
  }

  /// Parts take blocks in turn, because a causal block's work grows with its position.
  void forEachBlock(const Task& task, FunctionRef<void(const QueryBlock&)> work) const {
    for (int64_t first = task.part * blockQueries_; first < task.queries; first += parts * blockQueries_) {
      const int64_t count = std::min(blockQueries_, task.queries - first);
      work({task.keyHead, first, count, count * group_,
            causal_ ? std::min(task.keys, firstQuery_ + first + count) : task.keys,
            first < parts * blockQueries_});
    }
  }

  RightOperand operand(const Task& task, int input, bool transposed,
                       const ScratchArray<float>& packed) const {
    const Heads& heads = input == kKey ? key : value;
    const MatrixView<float> plain{task.buffers.input<float>(input) + heads.offset(task.keyHead),
                                  heads.rowStride()};
    float* memory = packs() ? task[packed] : nullptr;
    if (transposed) return {plain.transposed(), heads.size(), task.keys, memory};
    return {plain, task.keys, heads.size(), memory};
  }

  void gather(const QueryBlock& block, const Heads& heads, const float* from, float* to, float common,
              const float* each = nullptr) const {
    for (int64_t head = 0, row = 0; head < group_; ++head, row += block.count) {
      scaleRows({from + heads.offset(block.keyHead * group_ + head, block.first), heads.rowStride(),
                 to + row * heads.size(), heads.size(), block.count, heads.size()},
                common, each ? each + row : nullptr);
    }
  }

  void scatter(const QueryBlock& block, const Heads& heads, const float* from, float* to, float common,
               const float* each = nullptr) const {
    for (int64_t head = 0, row = 0; head < group_; ++head, row += block.count) {
      scaleRows({from + row * heads.size(), heads.size(),
                 to + heads.offset(block.keyHead * group_ + head, block.first), heads.rowStride(),
                 block.count, heads.size()},
                common, each ? each + row : nullptr);
    }
  }

  void clearSkippedQueries(const Task& task, const Heads& heads, float* to) const {
    for (int64_t head = task.keyHead * group_; task.part == 0 && head < (task.keyHead + 1) * group_; ++head) {
      float* rows = to + heads.offset(head);
      for (int64_t position = task.queries; position < heads.positions(); ++position)
        std::fill_n(rows + position * heads.rowStride(), heads.size(), 0.0F);
    }
  }

  /// The dot products of a block's rows with the keys or values that it sees.
  void multiplyAcross(const Task& task, const QueryBlock& block, const float* left, int64_t size,
                      const RightOperand& right, float* to) const {
    const int64_t columns = packs() ? panelFormat<float>().padded(block.keys) : block.keys;
    right.multiply({block.rows, columns, size, {left, size}, {}, nullptr, to, scoreStride}, task[workspace]);
  }

  /// Sums keys or values into `blockResult`, each times its score.
  void mix(const Task& task, const QueryBlock& block, const float* scores, const RightOperand& right,
           int64_t size) const {
    right.multiply(
        {block.rows, size, block.keys, {scores, scoreStride}, {}, nullptr, task[blockResult], size},
        task[workspace]);
  }

  /// Fills `scaledQueries`, `weights` and their `factors`.
  void findWeights(const Task& task, const QueryBlock& block, const RightOperand& keys, bool dropsNow) const {
    gather(block, query, task.buffers.input<float>(kQuery), task[scaledQueries], scale);
    multiplyAcross(task, block, task[scaledQueries], key.size(), keys, task[weights]);
    forEachRow(task, block, [&](int64_t index, int64_t draw, ScoreRow row) {
      if (form_.drops) {
        const uint64_t secret = *task.buffers.input<uint64_t>(form_.mask + (form_.hasMask ? 1 : 0));
        randomMask(secret, draw, row.seen, kept_, task[keeps_] + index * scoreStride);
      }
      if (!dropsNow) row.keeps = nullptr;
      task[factors][index] = exponentiate(row);
    });
  }

  /// `visit` gets the row's place in the block, and that of its first score among all scores.
  template <typename Visit>
  void forEachRow(const Task& task, const QueryBlock& block, const Visit& visit) const {
    for (int64_t head = block.keyHead * group_, index = 0; index < block.rows; ++head) {
      for (int64_t position = block.first; position < block.first + block.count; ++position, ++index) {
        visit(index, (head * allQueries_ + firstQuery_ + position) * key.positions(),
              ScoreRow{.weights = task[weights] + index * scoreStride,
                       .seen = causal_ ? std::min(block.keys, firstQuery_ + position + 1) : block.keys,
                       .count = block.keys,
                       .mask = form_.hasMask ? maskRow(task.buffers, head, position) : nullptr,
                       .keeps = form_.drops ? task[keeps_] + index * scoreStride : nullptr});
      }
    }
  }

  float dropoutScale() const { return static_cast<float>(kept_ > 0 ? 1 / kept_ : 0); }

  Heads query;
  Heads key;
  Heads value;
  float scale;
  int64_t scoreStride;
  int64_t blockRows = 0;
  int threads = 1;
  int parts = 1;
  ScratchLayout scratch;
  ScratchArray<float> weights;
  ScratchArray<float> factors;
  ScratchArray<float> scaledQueries;
  ScratchArray<float> blockResult;
  ScratchArray<float> workspace;

 private:
  bool packs() const { return query.positions() * group_ > kGemmTileRows; }

  const float* maskRow(const Buffers& buffers, int64_t head, int64_t position) const {
    return buffers.input<float>(form_.mask) +
           (maskOfHead_[head] * maskRows_ + (maskRows_ > 1 ? position : 0)) * key.positions();
  }

  /// Up to the last live position of the head's sequence, and at least 1.
  int64_t lengthOf(const Buffers& buffers, int64_t flags, const Heads& heads, int64_t keyHead) const {
    int64_t length = heads.positions();
    if (flags == 0) return length;
    const bool* isLive =
        buffers.input<bool>(static_cast<int>(flags)) + keyHead / key.shape.end()[-3] * length;
    while (length > 1 && !isLive[length - 1]) --length;
    return length;
  }

  int64_t unpaddedKeys(const Buffers& buffers, int64_t keyHead) const {
    if (!form_.hasMask || maskRows_ > 1) return key.positions();
    int64_t most = 1;
    for (int64_t head = keyHead * group_; head < (keyHead + 1) * group_; ++head) {
      const float* mask = maskRow(buffers, head, 0);
      int64_t count = key.positions();
      while (count > most && mask[count - 1] == -std::numeric_limits<float>::infinity()) --count;
      most = count;
    }
    return most;
  }

  FusedAttention form_;
  bool causal_;
  double kept_;
  /// How many query heads share a key head.
  int64_t group_;
  int64_t firstQuery_;
  int64_t allQueries_;
  /// The places of those inputs, or 0.
  int64_t liveQueries_;
  int64_t liveKeys_;
  int64_t blockQueries_ = 0;
  int64_t maskRows_ = 1;
  Ints maskOfHead_;
  ScratchArray<bool> keeps_;
};

class Forward final : public Attention {
 public:
  explicit Forward(const KernelRequest& request)
      : Attention(request), result_(query), packedKeys_(addPacked(key)), packedValues_(addPacked(value)) {
    result_.shape.back() = value.size();
  }

  void run(const Buffers& buffers) const override {
    forEachTask(buffers, [&](const Task& task) {
      const RightOperand keys = operand(task, kKey, true, packedKeys_);
      const RightOperand values = operand(task, kValue, false, packedValues_);
      forEachBlock(task, [&](const QueryBlock& block) {
        findWeights(task, block, keys, true);
        mix(task, block, task[weights], values, value.size());
        scatter(block, result_, task[blockResult], buffers.output<float>(), dropoutScale(), task[factors]);
      });
      clearSkippedQueries(task, result_, buffers.output<float>());
    });
  }

 private:
  Heads result_;
  ScratchArray<float> packedKeys_;
  ScratchArray<float> packedValues_;
};

class Backward final : public Attention {
 public:
  explicit Backward(const KernelRequest& request)
      : Attention(request),
        gradient_(request, kGradient),
        used_(request.used),
        packed_{addPacked(key), addPacked(key), addPacked(value)},
        scaledGradient_(scratch.add<float>(blockRows * value.size(), threads)),
        scoreGradients_(scratch.add<float>(blockRows * scoreStride, threads)),
        partials_{scratch.add<float>(key.positions() * key.size(), key.count() * (parts - 1)),
                  scratch.add<float>(key.positions() * value.size(), key.count() * (parts - 1))} {}

  void run(const Buffers& buffers) const override {
    forEachTask(buffers, [&](const Task& task) { differentiate(task); });
    if (parts == 1) return;
    parallelFor(threads, key.positions(), [&](int, Range rows) {
      for (const int input : {kKey, kValue}) {
        for (int64_t head = 0; used_[input] && head < key.count(); ++head)
          addParts(buffers, input, head, rows);
      }
    });
  }

 private:
  // Where one part sums the gradient of a head's keys or values. The first part has the output.
  struct Sum {
    float* data;
    int64_t stride;
    int64_t size;
  };

  Sum sumOf(const Buffers& buffers, int input, int64_t head, int part) const {
    const Heads& heads = input == kKey ? key : value;
    if (part == 0)
      return {buffers.output<float>(input) + heads.offset(head), heads.rowStride(), heads.size()};
    return {partials_[input - kKey].in(buffers, head * (parts - 1) + part - 1), heads.size(), heads.size()};
  }

  void addParts(const Buffers& buffers, int input, int64_t head, Range rows) const {
    const Sum total = sumOf(buffers, input, head, 0);
    for (int part = 1; part < parts; ++part) {
      const Sum own = sumOf(buffers, input, head, part);
      addRows<float>({own.data + rows.begin * own.stride, own.stride, total.data + rows.begin * total.stride,
                      total.stride, rows.size(), total.size});
    }
  }

  void accumulate(const Task& task, const QueryBlock& block, int input, const float* scores,
                  const float* rows) const {
    if (!used_[input]) return;
    const Sum sum = sumOf(task.buffers, input, task.keyHead, task.part);
    for (int64_t row = block.keys; block.opensTask && row < key.positions(); ++row) {
      std::fill_n(sum.data + row * sum.stride, sum.size, 0.0F);
    }
    gemm(Gemm<float>{block.keys,
                     sum.size,
                     block.rows,
                     {scores, 1, scoreStride},
                     {rows, sum.size},
                     nullptr,
                     sum.data,
                     sum.stride,
                     !block.opensTask},
         task[workspace]);
  }

  void differentiate(const Task& task) const {
    const RightOperand turnedKeys = operand(task, kKey, true, packed_[0]);
    const RightOperand keys = operand(task, kKey, false, packed_[1]);
    const RightOperand turnedValues = operand(task, kValue, true, packed_[2]);
    const bool needsScores = used_[kQuery] || used_[kKey];
    float* gradients = task[scoreGradients_];
    forEachBlock(task, [&](const QueryBlock& block) {
      findWeights(task, block, turnedKeys, !needsScores);
      gather(block, gradient_, task.buffers.input<float>(kGradient), task[scaledGradient_], dropoutScale(),
             task[factors]);
      if (needsScores) {
        multiplyAcross(task, block, task[scaledGradient_], value.size(), turnedValues, gradients);
        forEachRow(task, block, [&](int64_t index, int64_t, const ScoreRow& row) {
          differentiateScores(row, task[factors][index], gradients + index * scoreStride);
        });
      }
      accumulate(task, block, kValue, task[weights], task[scaledGradient_]);
      accumulate(task, block, kKey, gradients, task[scaledQueries]);
      if (!used_[kQuery]) return;
      mix(task, block, gradients, keys, key.size());
      scatter(block, query, task[blockResult], task.buffers.output<float>(kQuery), scale);
    });
    if (used_[kQuery]) clearSkippedQueries(task, query, task.buffers.output<float>(kQuery));
  }

  Heads gradient_;
  std::vector<bool> used_;
  std::array<ScratchArray<float>, 3> packed_;
  ScratchArray<float> scaledGradient_;
  ScratchArray<float> scoreGradients_;
  std::array<ScratchArray<float>, 2> partials_;
};

}  // namespace

KernelPtr makeAttention(const KernelRequest& request) {
  return request.op == Op::FusedAttention ? makeKernelOf<Forward>(request) : makeKernelOf<Backward>(request);
}

}  // namespace lz
