// Each thread takes a share of the last layer's rows, a band at a time. Between two layers it has a buffer of
// the few rows that the next windows cover, so only the rows at the edge of a share are computed twice.
#include <algorithm>
#include <cstring>
#include <map>

#include "backend/inner/inner_plans.hpp"
#include "backend/inner/kernels.hpp"
#include "backend/team.hpp"
#include "core/passes/band_layers.hpp"
#include "core/passes/chunk_rules.hpp"

namespace lz {
namespace {

int64_t bytesPerRow(const Type& pixels) {
  return static_cast<int64_t>(pixels.bytes()) / pixels.shape[0] / pixels.shape[1];
}

/// One layer of the chain, with a plan for each shape of band.
class BandLayer {
 public:
  /// An input of the kernel that the layer reads beside its source.
  struct Operand {
    int input;
    /// 0 if every band reads all of it.
    int64_t rowBytes;
  };

  BandLayer(const Program& body, std::span<const Instruction> instructions)
      : window(verticalWindowOf(body, instructions[0])),
        sourceRowBytes(bytesPerRow(body.typeOf(instructions[0].inputs[0]))),
        rowBytes(bytesPerRow(body.typeOf(instructions[0].outputs[0]))),
        body_(&body),
        instructions_(instructions),
        allRows_(body.typeOf(instructions[0].outputs[0]).shape[0] * window.output) {
    for (const Instruction& instruction : instructions) {
      for (const ValueId input : instruction.inputs) {
        const auto index = static_cast<int>(std::ranges::find(body.inputs, input) - body.inputs.begin());
        if (index == 0 || index == std::ssize(body.inputs)) continue;
        const Type& type = body.typeOf(input);
        const bool isPixels =
            instruction.op == Op::Fused && type.count() == body.typeOf(instruction.outputs[0]).count();
        operands.push_back({index, isPixels ? static_cast<int64_t>(type.bytes()) / allRows_ : 0});
      }
    }
  }

  /// Padding included.
  Range coveredBy(Range rows) const {
    return {rows.begin * window.stride - window.before,
            (rows.end - 1) * window.stride - window.before + window.extent()};
  }
  Range sourcesOf(Range rows) const {
    const Range covered = coveredBy(rows);
    return {std::max<int64_t>(covered.begin, 0), std::min(covered.end, window.input)};
  }

  /// Its inputs are the source, then `operands`.
  const Plan& planFor(Range rows, InnerPlans& inner) {
    const Range covered = coveredBy(rows);
    const Range sources = sourcesOf(rows);
    const std::array<int64_t, 3> key = {rows.size(), sources.begin - covered.begin,
                                        covered.end - sources.end};
    const Plan*& plan = plans[key];
    if (plan == nullptr) plan = &inner.add(programFor(rows.size(), sources.size(), key[1], key[2]));
    return *plan;
  }

  WindowAxis window;
  int64_t sourceRowBytes;
  int64_t rowBytes;
  std::vector<Operand> operands;
  std::map<std::array<int64_t, 3>, const Plan*> plans;

 private:
  Program programFor(int64_t rows, int64_t sourceRows, int64_t above, int64_t below) const {
    const auto bandOf = [&](ValueId id, int64_t height) {
      const Type& type = body_->typeOf(id);
      return Type{type.dtype, {1, height, type.shape[2], type.shape[3]}};
    };
    Program band;
    ValueId flowing = instructions_[0].inputs[0];
    ValueId inBand = band.addInput(bandOf(flowing, sourceRows));
    auto operand = operands.begin();
    for (Instruction instruction : instructions_) {
      for (ValueId& input : instruction.inputs) {
        if (input == flowing) {
          input = inBand;
          continue;
        }
        Type type = body_->typeOf(input);
        const bool isWhole = operand++->rowBytes == 0;
        if (!isWhole) type.shape = Shape{type.count() / allRows_ * rows};
        input = band.addInput(std::move(type));
        band.values[input].stable = isWhole;
      }
      flowing = instruction.outputs[0];
      for (ValueId& output : instruction.outputs) output = band.addValue({bandOf(output, rows)});
      inBand = instruction.outputs[0];
      if (instruction.op == Op::Fused) {
        instruction.attributes = shareOfFused(instruction.attributes, rows, allRows_);
      } else {
        Ints padding = instruction.attributes.ints("padding");
        padding[0] = above;
        padding[2] = below;
        instruction.attributes = instruction.attributes.with({"padding", padding});
      }
      band.instructions.push_back(std::move(instruction));
    }
    band.outputs.push_back(inBand);
    return band;
  }

  const Program* body_;
  std::span<const Instruction> instructions_;
  int64_t allRows_;
};

class BandedKernel final : public Kernel {
 public:
  explicit BandedKernel(const KernelRequest& request)
      : body_(request.attributes.program("body")),
        height_(request.outputs[0].shape[1]),
        allRows_(request.outputs[0].shape[0] * height_),
        threads_(static_cast<int>(std::min<int64_t>(request.threads, allRows_))) {
    const std::span<const Instruction> list = body_->instructions;
    for (size_t i = 0, count = 0; i < list.size(); i += count) {
      count = i + 1 < list.size() && list[i + 1].op == Op::Fused ? 2 : 1;
      layers_.emplace_back(*body_, list.subspan(i, count));
    }
    Ints heldRows(layers_.size());
    for (int thread = 0; thread < threads_; ++thread) {
      forEachImage(thread, [&](int64_t, Range rows) {
        std::vector<Call>& calls = schedules_[{rows.begin, rows.end}];
        if (calls.empty()) calls = schedule(rows, heldRows);
      });
    }
    reserve(heldRows);
  }

  size_t scratchBytes() const override { return scratch_.bytes(); }
  size_t footprintBytes() const override { return footprintBytes_ + inner_.footprintBytes(); }
  std::vector<Packing> packings() const override { return packings_; }

  void run(const Buffers& buffers) const override {
    parallelRun(threads_, [&](int thread) {
      forEachImage(thread, [&](int64_t image, Range rows) {
        for (const Call& call : schedules_.at({rows.begin, rows.end})) runCall(buffers, thread, image, call);
      });
    });
  }

 private:
  /// One layer on some rows. Rows count from the top of the buffer that holds them, or else of the image.
  struct Call {
    const Plan* plan;
    size_t layer;
    int64_t sourceRow;
    /// In the image, for the operands.
    int64_t firstRow;
    /// These move to the top of the layer's buffer, and the new rows follow them.
    Range kept;
  };

  void forEachImage(int thread, FunctionRef<void(int64_t image, Range rows)> visit) const {
    forEachOuter(shareOf(allRows_, threads_, thread), height_, visit);
  }

  /// As many rows of the last layer as keep the widest band in cache, or else repay fetching the weights.
  int64_t rowsPerBand() const {
    int64_t widest = 1;
    int64_t weights = 0;
    for (const BandLayer& layer : layers_) {
      widest = std::max(widest, layer.rowBytes * layer.window.output / height_);
      if (!layer.operands.empty())
        weights += static_cast<int64_t>(body_->typeOf(body_->inputs[layer.operands[0].input]).bytes());
    }
    return std::max<int64_t>(1, std::max(kBandBytes, 2 * weights) / widest);
  }

  std::vector<Call> schedule(Range rows, Ints& heldRows) {
    std::vector<Call> calls;
    std::vector<Range> held(layers_.size());
    std::vector<Range> needed(layers_.size());
    std::vector<Range> fresh(layers_.size());
    const auto bands = static_cast<int>(ceilDivide(rows.size(), rowsPerBand()));
    for (int band = 0; band < bands; ++band) {
      const Range share = shareOf(rows.size(), bands, band);
      Range wanted{rows.begin + share.begin, rows.begin + share.end};
      size_t first = layers_.size();
      while (first > 0 && wanted.end > held[first - 1].end) {
        needed[--first] = wanted;
        fresh[first] = {std::max(wanted.begin, held[first].end), wanted.end};
        wanted = layers_[first].sourcesOf(fresh[first]);
      }
      for (size_t i = first; i < layers_.size(); ++i) {
        const int64_t top = needed[i].begin - held[i].begin;
        calls.push_back({&layers_[i].planFor(fresh[i], inner_),
                         i,
                         layers_[i].sourcesOf(fresh[i]).begin - (i > 0 ? held[i - 1].begin : 0),
                         fresh[i].begin,
                         {top, top + fresh[i].begin - needed[i].begin}});
        held[i] = needed[i];
        heldRows[i] = std::max(heldRows[i], held[i].size());
      }
    }
    return calls;
  }

  void reserve(const Ints& heldRows) {
    for (const BandLayer& layer : layers_) {
      if (&layer != &layers_.back())
        rows_.push_back(scratch_.add<std::byte>(heldRows[rows_.size()] * layer.rowBytes, threads_));
      for (const Plan::Derived& weight : layer.plans.begin()->second->derived) {
        packings_.push_back(*weight.packing);
        packings_.back().input = layer.operands[weight.sources[0] - 1].input;
      }
    }
    for (const auto& [rows, calls] : schedules_) footprintBytes_ += calls.capacity() * sizeof(Call);
    inner_.reserve(scratch_, threads_);
  }

  void runCall(const Buffers& buffers, int thread, int64_t image, const Call& call) const {
    const BandLayer& layer = layers_[call.layer];
    const Plan& plan = *call.plan;
    const auto input = [&](int index) { return static_cast<std::byte*>(buffers.inputs[index]); };
    const int64_t row = image * layer.window.output + call.firstRow;
    void** blocks = inner_.blocks(buffers, thread);
    std::byte* source = call.layer == 0 ? input(0) + image * layer.window.input * layer.sourceRowBytes
                                        : rows_[call.layer - 1].in(buffers, thread);
    blocks[0] = source + call.sourceRow * layer.sourceRowBytes;
    for (size_t i = 0; i < layer.operands.size(); ++i)
      blocks[i + 1] = input(layer.operands[i].input) + row * layer.operands[i].rowBytes;
    for (const Plan::Derived& weight : plan.derived) blocks[weight.block] = blocks[weight.sources[0]];
    if (call.layer == rows_.size()) {
      blocks[plan.outputs[0].block] = buffers.output<std::byte>() + row * layer.rowBytes;
    } else {
      std::byte* own = rows_[call.layer].in(buffers, thread);
      const int64_t keptBytes = call.kept.size() * layer.rowBytes;
      if (keptBytes > 0) std::memmove(own, own + call.kept.begin * layer.rowBytes, keptBytes);
      blocks[plan.outputs[0].block] = own + keptBytes;
    }
    inner_.run(plan, buffers, thread);
  }

  ProgramPtr body_;
  int64_t height_;
  int64_t allRows_;
  int threads_;
  std::vector<BandLayer> layers_;
  /// By the first and the end row that a thread has of an image.
  std::map<std::pair<int64_t, int64_t>, std::vector<Call>> schedules_;
  std::vector<Packing> packings_;
  size_t footprintBytes_ = sizeof(*this);
  ScratchLayout scratch_;
  /// After each layer but the last.
  std::vector<ScratchArray<std::byte>> rows_;
  InnerPlans inner_;
};

}  // namespace

KernelPtr makeBandedKernel(const KernelRequest& request) { return makeKernelOf<BandedKernel>(request); }

}  // namespace lz
