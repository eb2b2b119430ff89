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
constexpr int kNoOutput = -1;

struct EpilogueWiring {
  int headInputs = 0;
  int fusedInputs = 0;
  /// The fused op's input that is the head's result, and the output that the head writes it to.
  int resultInput = 0;
  int resultOutput = kNoOutput;
};

template <typename Head>
class EpilogueKernel : public Kernel {
 public:
  EpilogueKernel(std::shared_ptr<const Head> kernel, TileProgram program, int threads,
                 const EpilogueWiring& places)
      : head(std::move(kernel)),
        runner(std::move(program), threads, false),
        wiring(places),
        headScratch_(roundUp(static_cast<int64_t>(head->scratchBytes()), kAlignment)) {}

  size_t scratchBytes() const final { return headScratch_ + runner.scratchBytes(); }
  std::vector<Packing> packings() const final { return head->packings(); }
  size_t footprintBytes() const final { return runner.footprintBytes(); }

  bool canOverwrite(int output, int input) const final {
    const int other = input - wiring.headInputs;
    return output != wiring.resultOutput && other >= 0 &&
           runner.program().canOverwrite(output, other < wiring.resultInput ? other : other + 1);
  }

 protected:
  /// Only those of the fused op are set and read.
  using Inputs = std::array<void*, kMostOperands>;

  /// The fused op's memory, with the head's result at `result`.
  Buffers fusedBuffers(const Buffers& buffers, void* result, Inputs& inputs) const {
    void* const* next = buffers.inputs + wiring.headInputs;
    for (int i = 0; i < wiring.fusedInputs; ++i) inputs[i] = i == wiring.resultInput ? result : *next++;
    return {inputs.data(), buffers.outputs, buffers.scratch + headScratch_};
  }

  std::shared_ptr<const Head> head;
  TileRunner runner;
  EpilogueWiring wiring;

 private:
  size_t headScratch_;
};

/// The head's result passes through an output.
class BlockEpilogue final : public EpilogueKernel<BlockKernel> {
 public:
  using EpilogueKernel::EpilogueKernel;

  void run(const Buffers& buffers) const override {
    void* const result = buffers.outputs[wiring.resultOutput];
    Inputs inputs;
    const Buffers fused = fusedBuffers(buffers, result, inputs);
    runner.begin(fused);
    head->runBlocks({buffers.inputs, &result, buffers.scratch},
                    {[&](int thread, const Block& block) { runner.runBlock(fused, thread, block); },
                     runner.program().reductions.empty()});
    runner.end(fused);
  }
};

/// The head's result exists only a few rows at a time.
class RowEpilogue final : public EpilogueKernel<RowKernel> {
 public:
  RowEpilogue(std::shared_ptr<const RowKernel> kernel, TileProgram program, int threads,
              const EpilogueWiring& places, int64_t rowBytes)
      : EpilogueKernel(std::move(kernel), std::move(program), threads, places), rowBytes_(rowBytes) {}

  void run(const Buffers& buffers) const override {
    Inputs inputs;
    const Buffers fused = fusedBuffers(buffers, nullptr, inputs);
    runner.begin(fused);
    head->runRows(buffers, nullptr, [&](int thread, const Block& block, void* rows) {
      std::byte* whereTheWholeWouldStart = static_cast<std::byte*>(rows) - block.firstRow * rowBytes_;
      Inputs own;
      runner.runBlock(fusedBuffers(buffers, whereTheWholeWouldStart, own), thread, block);
    });
    runner.end(fused);
  }

 private:
  int64_t rowBytes_;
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
  if (reducesWholeRows(body)) return nullptr;
  TileProgram tiles(body, result.shape.back());
  if (tiles.needsWholeRows) return nullptr;

  EpilogueWiring wiring = {headInputs, static_cast<int>(body.inputs.size()), resultInput};
  if (auto rowKernel = std::dynamic_pointer_cast<const RowKernel>(head); rowKernel && !storesResult) {
    const int64_t rowBytes = result.shape.back() * static_cast<int64_t>(byteSize(result.dtype));
    return std::make_unique<RowEpilogue>(std::move(rowKernel), std::move(tiles), threads, wiring, rowBytes);
  }
  wiring.resultOutput = 0;
  while (wiring.resultOutput < std::ssize(body.outputs) &&
         (storesResult || updates || !tiles.canOverwrite(wiring.resultOutput, resultInput))) {
    ++wiring.resultOutput;
  }
  storesResult = wiring.resultOutput == std::ssize(body.outputs);
  return std::make_unique<BlockEpilogue>(std::move(blockKernel), std::move(tiles), threads, wiring);
}

}  // namespace lz
