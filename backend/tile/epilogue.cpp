#include "backend/tile/epilogue.hpp"

#include <algorithm>

#include "backend/row_kernel.hpp"
#include "backend/tile/tile_runner.hpp"
#include "core/memory_pool.hpp"
#include "core/passes/fusion_group.hpp"
#include "core/shape_math.hpp"

namespace lz {
namespace {

constexpr size_t kMostOperands = 64;

class EpilogueKernel : public Kernel {
 public:
  struct Wiring {
    int headInputs = 0;
    int fusedInputs = 0;
    /// The fused op's input that is the head's result, and the output that the head writes it to.
    int resultInput = 0;
    int resultOutput = 0;
    /// If it is not 0, a `RowKernel` writes to no output, and its rows have this many bytes.
    int64_t rowBytes = 0;
  };

  EpilogueKernel(std::shared_ptr<const BlockKernel> head, TileProgram program, int threads,
                 const Wiring& wiring)
      : head_(std::move(head)),
        runner_(std::move(program), threads, false),
        wiring_(wiring),
        headScratch_(roundUp(static_cast<int64_t>(head_->scratchBytes()), kAlignment)) {}

  void run(const Buffers& buffers) const override {
    std::array<void*, kMostOperands> inputs;  // NOLINT(*-member-init): only those set are read
    void* const result = wiring_.rowBytes == 0 ? buffers.outputs[wiring_.resultOutput] : nullptr;
    void* const* next = buffers.inputs + wiring_.headInputs;
    for (int i = 0; i < wiring_.fusedInputs; ++i) {
      inputs[i] = i == wiring_.resultInput ? result : *next++;
    }
    const Buffers fused = {inputs.data(), buffers.outputs, buffers.scratch + headScratch_};
    runner_.begin(fused);
    if (wiring_.rowBytes == 0) {
      head_->runBlocks({buffers.inputs, &result, buffers.scratch},
                       {[&](int thread, const Block& block) { runner_.runBlock(fused, thread, block); },
                        runner_.program().reductions.empty()});
    } else {
      dynamic_cast<const RowKernel&>(*head_).runRows(
          buffers, nullptr, [&](int thread, const Block& block, void* rows) {
            std::array<void*, kMostOperands> own = inputs;
            // Where the whole result would start.
            own[wiring_.resultInput] = static_cast<std::byte*>(rows) - block.firstRow * wiring_.rowBytes;
            runner_.runBlock({own.data(), fused.outputs, fused.scratch}, thread, block);
          });
    }
    runner_.end(fused);
  }

  size_t scratchBytes() const override { return headScratch_ + runner_.scratchBytes(); }
  std::vector<Packing> packings() const override { return head_->packings(); }
  size_t footprintBytes() const override { return runner_.footprintBytes(); }

  bool canOverwrite(int output, int input) const override {
    const int other = input - wiring_.headInputs;
    return output != wiring_.resultOutput && other >= 0 &&
           runner_.program().canOverwrite(output, other < wiring_.resultInput ? other : other + 1);
  }

 private:
  std::shared_ptr<const BlockKernel> head_;
  TileRunner runner_;
  Wiring wiring_;
  size_t headScratch_;
};

}  // namespace

KernelPtr attachEpilogue(const std::shared_ptr<const Kernel>& head, int headInputs, const Type& result,
                         const Program& body, int resultInput, int threads, bool updates,
                         bool& storesResult) {
  auto blockKernel = std::dynamic_pointer_cast<const BlockKernel>(head);
  const Shape space = spaceOf(body);
  if (!blockKernel || body.inputs.size() > kMostOperands || result.rank() == 0 ||
      elementCount(space) != result.count() || space.back() % result.shape.back() != 0) {
    return nullptr;
  }
  // A row's reduction needs the whole row, which a block need not hold.
  if (space.back() != result.shape.back() && TileProgram(body, 0).needsWholeRows) return nullptr;
  TileProgram tiles(body, result.shape.back());
  if (tiles.needsWholeRows) return nullptr;

  EpilogueKernel::Wiring wiring = {headInputs, static_cast<int>(body.inputs.size()), resultInput};
  if (!storesResult && dynamic_cast<const RowKernel*>(head.get()) != nullptr) {
    wiring.resultOutput = -1;
    wiring.rowBytes = result.shape.back() * static_cast<int64_t>(byteSize(result.dtype));
  }
  while (wiring.rowBytes == 0 && wiring.resultOutput < std::ssize(body.outputs) &&
         (storesResult || updates || !tiles.canOverwrite(wiring.resultOutput, resultInput))) {
    ++wiring.resultOutput;
  }
  storesResult = wiring.resultOutput == std::ssize(body.outputs);
  return std::make_unique<EpilogueKernel>(std::move(blockKernel), std::move(tiles), threads, wiring);
}

}  // namespace lz
