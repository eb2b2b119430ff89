// Gathers the rows that are needed into chunks, and writes zeros in the others.
#include <algorithm>
#include <cstring>

#include "backend/inner/inner_plans.hpp"
#include "backend/inner/kernels.hpp"
#include "backend/parallel_tasks.hpp"
#include "backend/team.hpp"
#include "core/passes/chunk_rules.hpp"
#include "core/passes/skip_padding.hpp"

namespace lz {
namespace {

class LiveRowsKernel final : public Kernel {
 public:
  explicit LiveRowsKernel(const KernelRequest& request)
      : rows_(request.attributes.integer("units")),
        threads_(static_cast<int>(request.attributes.integer("threads"))),
        mostRows_(std::min(LiveRows::kMost, roundUp(ceilDivide(rows_, threads_), LiveRows::kStep))),
        positions_(scratch_.add<int64_t>(rows_)) {
    const Program& body = *request.attributes.program("body");
    const Ints& split = request.attributes.ints("split");
    const auto operandOf = [&](ValueId id) {
      const auto bytes =
          std::ranges::count(split, id) > 0 ? static_cast<int64_t>(body.typeOf(id).bytes()) : 0;
      return Operand{bytes / rows_, scratch_.add<std::byte>(bytes / rows_ * mostRows_, threads_)};
    };
    for (const ValueId input : body.inputs) inputs_.push_back(operandOf(input));
    for (const ValueId output : body.outputs) outputs_.push_back(operandOf(output));

    for (int64_t size = LiveRows::kStep; size <= mostRows_; size += LiveRows::kStep)
      plans_.push_back(&inner_.add(chunkOf(request.attributes, size)));
    inner_.reserve(scratch_, threads_);
    placeWeights(request.stable);
  }

  size_t scratchBytes() const override { return scratch_.bytes(); }
  size_t footprintBytes() const override { return inner_.footprintBytes(); }
  std::vector<Packing> packings() const override { return packings_; }

  void run(const Buffers& buffers) const override {
    const bool* isLive = buffers.input<bool>(static_cast<int>(inputs_.size()));
    int64_t* positions = positions_.in(buffers);
    int64_t live = 0;
    for (int64_t row = 0; row < rows_; ++row) {
      if (isLive[row]) positions[live++] = row;
    }
    const int64_t wanted = std::max<int64_t>(roundUp(ceilDivide(live, mostRows_), threads_), 1);
    const int64_t size = std::max(roundUp(ceilDivide(live, wanted), LiveRows::kStep), LiveRows::kStep);
    const int64_t chunks = ceilDivide(live, size);
    if (live > 0) packWeights(buffers, planFor(size), planFor(live - (chunks - 1) * size));
    // Clearing comes last, for whichever thread is done first.
    parallelTasks(threads_, chunks + ceilDivide(rows_, LiveRows::kMost), [&](int thread, int64_t task) {
      if (task < chunks)
        return runChunk(buffers, thread,
                        {positions + task * size, positions + std::min(live, (task + 1) * size)});
      const int64_t first = (task - chunks) * LiveRows::kMost;
      clearOthers(buffers, isLive, {first, std::min(rows_, first + LiveRows::kMost)});
    });
  }

 private:
  struct Operand {
    /// 0 for an input that every chunk reads whole.
    int64_t rowBytes;
    ScratchArray<std::byte> gathered;
  };

  /// One that is packed in each run.
  struct Weight {
    const Plan::Derived* derived;
    ScratchArray<std::byte> packed;
  };

  static bool isSame(const Plan::Derived& a, const Plan::Derived& b) {
    return a.sources == b.sources && a.recipe == b.recipe;
  }

  static bool reads(const Plan& plan, const Plan::Derived& weight) {
    return std::ranges::any_of(plan.derived, [&](const Plan::Derived& own) { return isSame(own, weight); });
  }

  const Plan& planFor(int64_t rows) const { return *plans_[(rows - 1) / LiveRows::kStep]; }

  const Weight* find(const Plan::Derived& derived) const {
    const auto found = std::ranges::find_if(
        weights_, [&](const Weight& weight) { return isSame(*weight.derived, derived); });
    return found != weights_.end() ? &*found : nullptr;
  }

  /// A stable weight comes packed if chunks of all sizes want it so.
  void placeWeights(const std::vector<bool>& stable) {
    for (const Plan* plan : plans_) {
      for (const Plan::Derived& weight : plan->derived) {
        const int input = weight.sources[0];
        if (stable[input] && std::ranges::all_of(plans_, [&](const Plan* p) { return reads(*p, weight); })) {
          if (plan == plans_[0]) packings_.emplace_back(*weight.packing).input = input;
        } else if (find(weight) == nullptr) {
          weights_.push_back({&weight, scratch_.add<std::byte>(static_cast<int64_t>(weight.packing->bytes))});
        }
      }
    }
  }

  void packWeights(const Buffers& buffers, const Plan& most, const Plan& last) const {
    parallelTasks(threads_, std::ssize(weights_), [&](int, int64_t index) {
      const auto& [weight, packed] = weights_[index];
      if (reads(most, *weight) || reads(last, *weight))
        weight->packing->pack(buffers.inputs[weight->sources[0]], packed.in(buffers));
    });
  }

  void runChunk(const Buffers& buffers, int thread, std::span<const int64_t> rows) const {
    const int64_t count = std::ssize(rows);
    const int64_t size = roundUp(count, LiveRows::kStep);
    const Plan& plan = planFor(count);
    const bool inPlace = rows.back() - rows.front() + 1 == size && count == size;
    const auto placeOf = [&](const Operand& operand, void* whole) {
      return inPlace || operand.rowBytes == 0 ? static_cast<std::byte*>(whole) + rows[0] * operand.rowBytes
                                              : operand.gathered.in(buffers, thread);
    };
    void** blocks = inner_.blocks(buffers, thread);
    for (int i = 0; i < std::ssize(inputs_); ++i) {
      const int64_t bytes = inputs_[i].rowBytes;
      std::byte* place = placeOf(inputs_[i], buffers.inputs[i]);
      blocks[i] = place;
      // The last row fills the chunk up.
      for (int64_t row = 0; !inPlace && bytes > 0 && row < size; ++row)
        std::memcpy(place + row * bytes, buffers.input<std::byte>(i) + rows[std::min(row, count - 1)] * bytes,
                    bytes);
    }
    for (size_t i = 0; i < outputs_.size(); ++i)
      blocks[plan.outputs[i].block] = placeOf(outputs_[i], buffers.outputs[i]);
    for (const Plan::Derived& derived : plan.derived) {
      const Weight* weight = find(derived);
      blocks[derived.block] =
          weight != nullptr ? weight->packed.in(buffers) : buffers.inputs[derived.sources[0]];
    }
    inner_.run(plan, buffers, thread);
    for (int i = 0; !inPlace && i < std::ssize(outputs_); ++i) {
      const auto& [bytes, gathered] = outputs_[i];
      for (int64_t row = 0; row < count; ++row)
        std::memcpy(buffers.output<std::byte>(i) + rows[row] * bytes,
                    gathered.in(buffers, thread) + row * bytes, bytes);
    }
  }

  void clearOthers(const Buffers& buffers, const bool* isLive, Range rows) const {
    for (int i = 0; i < std::ssize(outputs_); ++i) {
      const int64_t bytes = outputs_[i].rowBytes;
      for (const bool* first = isLive + rows.begin; first < isLive + rows.end;) {
        const bool* end = std::find(first, isLive + rows.end, true);
        std::memset(buffers.output<std::byte>(i) + (first - isLive) * bytes, 0, (end - first) * bytes);
        first = std::find(end, isLive + rows.end, false);
      }
    }
  }

  int64_t rows_;
  int threads_;
  int64_t mostRows_;
  ScratchLayout scratch_;
  ScratchArray<int64_t> positions_;
  std::vector<Operand> inputs_;
  std::vector<Operand> outputs_;
  /// For each size of chunk.
  std::vector<const Plan*> plans_;
  std::vector<Packing> packings_;
  std::vector<Weight> weights_;
  InnerPlans inner_;
};

}  // namespace

KernelPtr makeLiveRowsKernel(const KernelRequest& request) { return makeKernelOf<LiveRowsKernel>(request); }

}  // namespace lz
