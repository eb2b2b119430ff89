// A recurrent layer's steps through time, forward and backward.
#include "backend/gemm/gemm.hpp"
#include "backend/gemm/matmul.hpp"
#include "backend/gemm/strided.hpp"
#include "backend/scratch_layout.hpp"
#include "backend/sequence/cell.hpp"
#include "backend/sequence/sequence.hpp"
#include "backend/team.hpp"
#include "core/hash.hpp"
#include "core/message.hpp"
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
    layout.add(Op::FusedRecurrent, forward_, gates, size, format_.width);
    return {{Recurrence::kWeight, packedCount() * sizeof(float), layout.digest().low,
             [this](const void* plain, void* packed) {
               packMatrix(weight(static_cast<const float*>(plain)), depth_, columns_,
                          static_cast<float*>(packed));
             }}};
  }

 protected:
  explicit Steps(const KernelRequest& request)
      : recurrence(request.attributes),
        steps(request.inputs[0].shape[0]),
        batch(request.inputs[0].shape[1]),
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
      batchThreads_ = threadsForProducts(perStep * static_cast<double>(steps), request.threads);
    } else {
      productThreads_ = threadsForProducts(perStep, request.threads);
    }
    workspace_ = scratch.add<float>(gemmWorkspace(columns_, depth_), batchThreads_ * productThreads_);
    if (!stable_ && steps > 1) packed_ = scratch.add<float>(packedCount());
  }

  /// Calls `work` for shares of the batch, with the weight ready for `multiply`.
  void forEachShare(const Buffers& buffers, FunctionRef<void(int thread, Range)> work) const {
    const auto* lengths = buffers.input<int64_t>(Recurrence::kLengths);
    for (int64_t i = 0; i < batch; ++i) {
      if (lengths[i] < 0 || lengths[i] > steps) {
        fail<IndexError>("recurrent: the length ", lengths[i], " is not between 0 and the input's ", steps,
                         " steps");
      }
    }
    if (!stable_ && steps > 1) {
      forEachPanel(threadsFor(2 * gates * size, batchThreads_ * productThreads_), [&](int, Range columns) {
        packMatrix(weight(buffers.input<float>(Recurrence::kWeight)).from(0, columns.begin), depth_,
                   columns.size(), packed_.in(buffers) + columns.begin * depth_);
      });
    }
    parallelFor(batchThreads_, batch, work);
  }

  /// Forward, `to` = `from` times the weight's transpose. Backward, `to` += `from` times the weight.
  void multiply(const Buffers& buffers, int thread, int64_t rows, const float* from, float* to) const {
    const auto* given = buffers.input<float>(Recurrence::kWeight);
    const float* packed = stable_ ? given : steps > 1 ? packed_.in(buffers) : nullptr;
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
  int64_t steps;
  int64_t batch;
  int64_t gates;
  int64_t size;
  int64_t savedSize;
  ScratchLayout scratch;

 private:
  int64_t packedCount() const { return depth_ * format_.padded(columns_); }
  MatrixView<float> weight(const float* data) const {
    const MatrixView<float> plain{data, size};
    return forward_ ? plain.transposed() : plain;
  }
  void forEachPanel(int threads, FunctionRef<void(int, Range columns)> work) const {
    parallelFor(threads, ceilDivide(columns_, format_.width), [&](int thread, Range panels) {
      work(thread, {panels.begin * format_.width, std::min(columns_, panels.end * format_.width)});
    });
  }

  bool forward_;
  bool stable_;
  int64_t depth_;
  int64_t columns_;
  PanelFormat format_ = panelFormat<float>();
  int batchThreads_ = 1;
  int productThreads_ = 1;
  ScratchArray<float> workspace_;
  ScratchArray<float> packed_;
};

class ForwardSteps final : public Steps {
 public:
  explicit ForwardSteps(const KernelRequest& request)
      : Steps(request),
        keeps_(request.used[Recurrence::kAllStates] || request.used[Recurrence::kAllSaved]),
        fromHidden_(scratch.add<float>(batch * gates)) {}

  void run(const Buffers& buffers) const override {
    forEachShare(buffers, [&](int thread, Range share) {
      float* hidden = buffers.output<float>(Recurrence::kLastHidden);
      const int64_t first = share.begin * size;
      std::copy_n(buffers.input<float>(Recurrence::kHidden) + first, share.size() * size, hidden + first);
      std::copy_n(buffers.input<float>(Recurrence::kCell) + first, share.size() * size,
                  buffers.output<float>(Recurrence::kLastCell) + first);
      for (int64_t step = 0; step < steps; ++step) {
        multiply(buffers, thread, share.size(), hidden + first,
                 fromHidden_.in(buffers) + share.begin * gates);
        for (int64_t i = share.begin; i < share.end; ++i) advance(buffers, recurrence.timeOf(step, steps), i);
      }
    });
  }

 private:
  void advance(const Buffers& buffers, int64_t time, int64_t sequence) const {
    const int64_t row = time * batch + sequence;
    float* hidden = buffers.output<float>(Recurrence::kLastHidden) + sequence * size;
    float* output = buffers.output<float>(Recurrence::kOutput) + row * size;
    if (keeps_) std::copy_n(hidden, size, buffers.output<float>(Recurrence::kAllStates) + row * size);
    if (time >= buffers.input<int64_t>(Recurrence::kLengths)[sequence]) {
      std::fill_n(output, size, 0.0F);
      return;
    }
    stepCell(recurrence.cell,
             {.fromInput = buffers.input<float>(Recurrence::kGates) + row * gates,
              .fromHidden = fromHidden_.in(buffers) + sequence * gates,
              .bias = buffers.input<float>(Recurrence::kBias),
              .hidden = hidden,
              .cell = buffers.output<float>(Recurrence::kLastCell) + sequence * size,
              // Without a gradient, every step overwrites the same cached row.
              .saved = buffers.output<float>(Recurrence::kAllSaved) + (keeps_ ? row : sequence) * savedSize},
             size);
    std::copy_n(hidden, size, output);
  }

  bool keeps_;
  ScratchArray<float> fromHidden_;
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
    forEachShare(buffers, [&](int thread, Range share) {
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
