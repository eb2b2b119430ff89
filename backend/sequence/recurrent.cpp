// A recurrent layer's steps through time, forward and backward.
#include <array>

#include "backend/gemm/gemm.hpp"
#include "backend/gemm/matmul.hpp"
#include "backend/gemm/micro_kernel.hpp"
#include "backend/gemm/strided.hpp"
#include "backend/scratch_layout.hpp"
#include "backend/sequence/cell.hpp"
#include "backend/sequence/lockstep.hpp"
#include "backend/sequence/sequence.hpp"
#include "backend/team.hpp"
#include "core/hash.hpp"
#include "core/message.hpp"
#include "core/passes/keep_sequences_together.hpp"
#include "core/recurrence.hpp"

namespace lz {
namespace {

// What both directions share: the sizes, the threads, and each step's product with the hidden weight.
class Steps : public Kernel {
 public:
  size_t scratchBytes() const final { return scratch.bytes(); }

  std::vector<Packing> packings() const final {
    if (!stable_) return {};
    Hasher layout;
    layout.add(Op::FusedRecurrent, forward_, gates, size, format.width);
    return {{Recurrence::kWeight, packedCount() * sizeof(float), layout.digest().low,
             [this](const void* plain, void* packed) {
               packMatrix(weight(static_cast<const float*>(plain)), depth_, columns_,
                          static_cast<float*>(packed));
             }}};
  }

 protected:
  explicit Steps(const KernelRequest& request)
      : recurrence(request.attributes),
        bySequence(request.attributes.flag(kBySequence)),
        steps(request.inputs[0].shape[bySequence ? 1 : 0]),
        batch(request.inputs[0].shape[bySequence ? 0 : 1]),
        gates(request.inputs[0].shape[2]),
        size(request.inputs[1].shape[1]),
        savedSize(recurrence.savedVectors() * size),
        forward_(request.op == Op::FusedRecurrent),
        stable_(request.stable[Recurrence::kWeight]),
        depth_(forward_ ? size : gates),
        columns_(forward_ ? gates : size) {
    // Sequences are independent, so threads that take some each never wait. With few sequences and a weight
    // too large for one core's cache, they share each step's product instead.
    constexpr int64_t kCachedWeight = 100000;
    const auto perStep = static_cast<double>((batch + 4) * gates * size);
    if (batch >= int64_t{6} * request.threads || gates * size <= kCachedWeight) {
      batchThreads = threadsForProducts(perStep * static_cast<double>(steps), request.threads);
    } else {
      productThreads_ = threadsForProducts(perStep, request.threads);
    }
    workspace_ = scratch.add<float>(gemmWorkspace(columns_, depth_), batchThreads * productThreads_);
    if (!stable_ && steps > 1) packed_ = scratch.add<float>(packedCount());
  }

  /// Checks the lengths, and makes the weight ready for `multiply`.
  void prepare(const Buffers& buffers) const {
    const auto* lengths = buffers.input<int64_t>(Recurrence::kLengths);
    for (int64_t i = 0; i < batch; ++i) {
      if (lengths[i] < 0 || lengths[i] > steps) {
        fail<IndexError>("recurrent: the length ", lengths[i], " is not between 0 and the input's ", steps,
                         " steps");
      }
    }
    if (!stable_ && steps > 1) {
      forEachPanel(threadsFor(2 * gates * size, batchThreads * productThreads_), [&](int, Range columns) {
        packMatrix(weight(buffers.input<float>(Recurrence::kWeight)).from(0, columns.begin), depth_,
                   columns.size(), packed_.in(buffers) + columns.begin * depth_);
      });
    }
  }

  void forEachShare(FunctionRef<void(int thread, Range)> work) const {
    parallelFor(batchThreads, batch, work);
  }

  /// Null for a single step.
  const float* packedWeight(const Buffers& buffers) const {
    return stable_ ? buffers.input<float>(Recurrence::kWeight) : steps > 1 ? packed_.in(buffers) : nullptr;
  }

  /// Forward, `to` = `from` times the weight's transpose. Backward, `to` += `from` times the weight.
  void multiply(const Buffers& buffers, int thread, int64_t rows, const float* from, float* to) const {
    const auto* given = buffers.input<float>(Recurrence::kWeight);
    const float* packed = packedWeight(buffers);
    forEachPanel(productThreads_, [&](int helper, Range columns) {
      gemm(Gemm<float>{rows,
                       columns.size(),
                       depth_,
                       {from, depth_},
                       weight(given).from(0, columns.begin),
                       packed ? packed + columns.begin * depth_ : nullptr,
                       to + columns.begin,
                       columns_,
                       !forward_},
           workspace_.in(buffers, thread + helper));
    });
  }

  Recurrence recurrence;
  bool bySequence;
  int64_t steps;
  int64_t batch;
  int64_t gates;
  int64_t size;
  int64_t savedSize;
  PanelFormat format = panelFormat<float>();
  int batchThreads = 1;
  ScratchLayout scratch;

 private:
  int64_t packedCount() const { return depth_ * format.padded(columns_); }
  MatrixView<float> weight(const float* data) const {
    const MatrixView<float> plain{data, size};
    return forward_ ? plain.transposed() : plain;
  }
  void forEachPanel(int threads, FunctionRef<void(int, Range columns)> work) const {
    parallelFor(threads, ceilDivide(columns_, format.width), [&](int thread, Range panels) {
      work(thread, {panels.begin * format.width, std::min(columns_, panels.end * format.width)});
    });
  }

  bool forward_;
  bool stable_;
  int64_t depth_;
  int64_t columns_;
  int productThreads_ = 1;
  ScratchArray<float> workspace_;
  ScratchArray<float> packed_;
};

class ForwardSteps final : public Steps {
 public:
  explicit ForwardSteps(const KernelRequest& request)
      : Steps(request), keeps_(request.used[Recurrence::kAllStates] || request.used[Recurrence::kAllSaved]) {
    // For a few sequences a step takes as long as reading the weight, which is quicker from several caches.
    // A smaller share of it than this takes less time than the threads need to meet.
    constexpr int64_t kLeastShare = 32 << 10;
    if (batch <= kGemmTileRows && steps > 1 && size % format.width == 0) {
      unitParts_ = static_cast<int>(std::min<int64_t>(
          {gates * size / kLeastShare, size / format.width, request.threads, kMostLockstepParts}));
    }
    // A page apart, so that no core's prefetcher takes lines that another writes.
    constexpr int64_t kGap = 1024;
    const int owners = unitParts_ > 1 ? unitParts_ : batchThreads;
    ownRows_ = unitParts_ > 1 ? batch : ceilDivide(batch, batchThreads);
    own_ = scratch.add<float>(ownRows_ * (gates + 2 * size) + savedSize + kGap, owners);
    if (unitParts_ > 1) posts_ = scratch.add<float>(batch * size + kGap, 2 * unitParts_);
  }

  void run(const Buffers& buffers) const override {
    prepare(buffers);
    if (unitParts_ > 1) return runByUnits(buffers);
    forEachShare([&](int thread, Range sequences) {
      const Share share = shareIn(buffers, thread, sequences, {0, size});
      start(buffers, share);
      for (int64_t step = 0; step < steps; ++step) {
        multiply(buffers, thread, sequences.size(), share.hidden, share.fromHidden);
        advance(buffers, share, step);
      }
      finish(buffers, share);
    });
  }

 private:
  /// Some units of some sequences, and the memory in which one thread works on them. It has whole rows.
  struct Share {
    Range sequences;
    Range units;
    float* fromHidden;
    float* hidden;
    float* cell;
    /// Without a gradient, every step overwrites this one row.
    float* saved;
  };

  Share shareIn(const Buffers& buffers, int owner, Range sequences, Range units) const {
    float* fromHidden = own_.in(buffers, owner);
    float* hidden = fromHidden + ownRows_ * gates;
    return {sequences, units, fromHidden, hidden, hidden + ownRows_ * size, hidden + 2 * ownRows_ * size};
  }

  void copyUnits(const float* from, float* to, int64_t rows, Range units) const {
    for (int64_t i = 0; i < rows; ++i)
      std::copy_n(from + i * size + units.begin, units.size(), to + i * size + units.begin);
  }

  void start(const Buffers& buffers, const Share& share) const {
    const int64_t first = share.sequences.begin * size;
    std::copy_n(buffers.input<float>(Recurrence::kHidden) + first, share.sequences.size() * size,
                share.hidden);
    std::copy_n(buffers.input<float>(Recurrence::kCell) + first, share.sequences.size() * size, share.cell);
  }

  void finish(const Buffers& buffers, const Share& share) const {
    const int64_t first = share.sequences.begin * size;
    copyUnits(share.hidden, buffers.output<float>(Recurrence::kLastHidden) + first, share.sequences.size(),
              share.units);
    copyUnits(share.cell, buffers.output<float>(Recurrence::kLastCell) + first, share.sequences.size(),
              share.units);
  }

  /// Each thread has some units with all their gates, and posts their state after each step. It takes turns
  /// between two places, since others may still be reading the last.
  void runByUnits(const Buffers& buffers) const {
    std::array<Range, kMostLockstepParts> unitsOf;
    for (int part = 0; part < unitParts_; ++part) {
      const Range panels = shareOf(size / format.width, unitParts_, part);
      unitsOf[part] = {panels.begin * format.width, panels.end * format.width};
    }
    const float* packed = packedWeight(buffers);
    runInLockstep(unitParts_, steps, [&](int part, int64_t step) {
      const Share share = shareIn(buffers, part, {0, batch}, unitsOf[part]);
      if (step == 0) start(buffers, share);
      for (int other = 0; step > 0 && other < unitParts_; ++other) {
        if (other != part)
          copyUnits(posts_.in(buffers, 2 * other + (step - 1) % 2), share.hidden, batch, unitsOf[other]);
      }
      for (int64_t i = 0; i < recurrence.gates(); ++i) {
        // To and fro, so that a step begins with what the last one left in L1.
        const int64_t column = (step % 2 == 0 ? i : recurrence.gates() - 1 - i) * size + share.units.begin;
        multiplyPanels({batch,
                        share.units.size(),
                        size,
                        {share.hidden, size},
                        {},
                        nullptr,
                        share.fromHidden + column,
                        gates},
                       {packed + column * size, format.width * size, format.width});
      }
      advance(buffers, share, step);
      copyUnits(share.hidden, posts_.in(buffers, 2 * part + step % 2), batch, share.units);
      if (step + 1 == steps) finish(buffers, share);
    });
  }

  void advance(const Buffers& buffers, const Share& share, int64_t step) const {
    const int64_t time = recurrence.timeOf(step, steps);
    const int64_t first = share.units.begin;
    const int64_t units = share.units.size();
    for (int64_t own = 0; own < share.sequences.size(); ++own) {
      const int64_t sequence = share.sequences.begin + own;
      const int64_t row = bySequence ? sequence * steps + time : time * batch + sequence;
      float* hidden = share.hidden + own * size + first;
      float* output = buffers.output<float>(Recurrence::kOutput) + row * size + first;
      if (keeps_)
        std::copy_n(hidden, units, buffers.output<float>(Recurrence::kAllStates) + row * size + first);
      if (time >= buffers.input<int64_t>(Recurrence::kLengths)[sequence]) {
        std::fill_n(output, units, 0.0F);
        // The gradient reads none of these, but a stored graph could give them out.
        for (int64_t at = first; keeps_ && at < savedSize; at += size)
          std::fill_n(buffers.output<float>(Recurrence::kAllSaved) + row * savedSize + at, units, 0.0F);
        continue;
      }
      float* saved = keeps_ ? buffers.output<float>(Recurrence::kAllSaved) + row * savedSize : share.saved;
      stepCell(recurrence.cell,
               {.fromInput = buffers.input<float>(Recurrence::kGates) + row * gates + first,
                .fromHidden = share.fromHidden + own * gates + first,
                .bias = buffers.input<float>(Recurrence::kBias) + first,
                .hidden = hidden,
                .cell = share.cell + own * size + first,
                .saved = saved + first},
               size, units);
      std::copy_n(hidden, units, output);
    }
  }

  bool keeps_;
  /// Under 2 where threads share out the sequences instead.
  int unitParts_ = 0;
  int64_t ownRows_ = 0;
  ScratchArray<float> own_;
  ScratchArray<float> posts_;
};

// Its outputs are the gradients of the inputs that have the same numbers.
class BackwardSteps final : public Steps {
 public:
  explicit BackwardSteps(const KernelRequest& request)
      : Steps(request), needsBias_(request.used[Recurrence::kBias]) {
    if (recurrence.cell == RecurrentCell::Gru) dFromHidden_ = scratch.add<float>(steps * batch * gates);
    if (!request.used[Recurrence::kWeight]) return;
    weightGradient_ = makeMatMul(
        {.op = Op::MatMul,
         .attributes = {{"transpose_a", true}},
         .inputs = {{DType::Float32, {steps * batch, gates}}, {DType::Float32, {steps * batch, size}}},
         .outputs = {request.outputs[Recurrence::kWeight]},
         .stable = {false, false},
         .used = {true},
         .precision = request.precision,
         .threads = request.threads});
    weightScratch_ = scratch.add<std::byte>(static_cast<int64_t>(weightGradient_->scratchBytes()));
  }

  void run(const Buffers& buffers) const override {
    float* dFromHidden = recurrence.cell == RecurrentCell::Gru ? dFromHidden_.in(buffers)
                                                               : buffers.output<float>(Recurrence::kGates);
    prepare(buffers);
    forEachShare([&](int thread, Range share) {
      const int64_t first = share.begin * size;
      float* dHidden = buffers.output<float>(Recurrence::kHidden) + first;
      std::copy_n(buffers.input<float>(Recurrence::kHiddenGradient) + first, share.size() * size, dHidden);
      std::copy_n(buffers.input<float>(Recurrence::kCellGradient) + first, share.size() * size,
                  buffers.output<float>(Recurrence::kCell) + first);
      for (int64_t step = steps - 1; step >= 0; --step) {
        const int64_t time = recurrence.timeOf(step, steps);
        for (int64_t i = share.begin; i < share.end; ++i) retreat(buffers, time, i, dFromHidden);
        multiply(buffers, thread, share.size(), dFromHidden + (time * batch + share.begin) * gates, dHidden);
      }
    });
    if (weightGradient_) {
      void* const operands[] = {dFromHidden, buffers.inputs[Recurrence::kStates]};
      weightGradient_->run({operands, buffers.outputs + Recurrence::kWeight, weightScratch_.in(buffers)});
    }
    if (needsBias_) {
      float* dBias = buffers.output<float>(Recurrence::kBias);
      std::fill_n(dBias, gates, 0.0F);
      addRows<float>({dFromHidden, gates, dBias, 0, steps * batch, gates});
    }
  }

 private:
  void retreat(const Buffers& buffers, int64_t time, int64_t sequence, float* dFromHidden) const {
    const int64_t row = time * batch + sequence;
    const CellStepGradient step{.dOutput = buffers.input<float>(Recurrence::kOutputGradient) + row * size,
                                .previousHidden = buffers.input<float>(Recurrence::kStates) + row * size,
                                .saved = buffers.input<float>(Recurrence::kSaved) + row * savedSize,
                                .dHidden = buffers.output<float>(Recurrence::kHidden) + sequence * size,
                                .dCell = buffers.output<float>(Recurrence::kCell) + sequence * size,
                                .dFromInput = buffers.output<float>(Recurrence::kGates) + row * gates,
                                .dFromHidden = dFromHidden + row * gates};
    if (time < buffers.input<int64_t>(Recurrence::kLengths)[sequence])
      return stepCellBack(recurrence.cell, step, size);
    std::fill_n(step.dFromInput, gates, 0.0F);
    std::fill_n(step.dFromHidden, gates, 0.0F);
  }

  bool needsBias_;
  KernelPtr weightGradient_;
  ScratchArray<float> dFromHidden_;
  ScratchArray<std::byte> weightScratch_;
};

}  // namespace

KernelPtr makeRecurrent(const KernelRequest& request) { return makeKernelOf<ForwardSteps>(request); }
KernelPtr makeRecurrentGradient(const KernelRequest& request) { return makeKernelOf<BackwardSteps>(request); }

}  // namespace lz
