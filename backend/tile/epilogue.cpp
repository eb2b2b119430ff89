#include "backend/tile/epilogue.hpp"

#include <algorithm>

#include "backend/tile/tile_runner.hpp"
#include "core/memory_pool.hpp"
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
  };

  EpilogueKernel(KernelPtr head, TileProgram program, int threads, const Wiring& wiring)
      : head_(std::move(head)),
        runner_(std::move(program), threads, false),
        wiring_(wiring),
        headScratch_(roundUp(static_cast<int64_t>(head_->scratchBytes()), kAlignment)) {}

  void run(const Buffers& buffers) const override {
    std::array<void*, kMostOperands> inputs{};
    void* const* next = buffers.inputs + wiring_.headInputs;
    for (int i = 0; i < wiring_.fusedInputs; ++i) {
      inputs[i] = i == wiring_.resultInput ? buffers.outputs[wiring_.resultOutput] : *next++;
    }
    const Buffers fused = {inputs.data(), buffers.outputs, buffers.scratch + headScratch_};
    runner_.begin(fused);
    static_cast<const BlockKernel&>(*head_).runBlocks(
        {buffers.inputs, buffers.outputs + wiring_.resultOutput, buffers.scratch},
        [&](int thread, const Block& block) { runner_.runBlock(fused, thread, block); });
    runner_.end(fused);
  }

  size_t scratchBytes() const override { return headScratch_ + runner_.scratchBytes(); }
  std::vector<Packing> packings() const override { return head_->packings(); }
  size_t footprintBytes() const override { return head_->footprintBytes() + runner_.footprintBytes(); }

  bool canOverwrite(int output, int input) const override {
    const int other = input - wiring_.headInputs;
    return output != wiring_.resultOutput && other >= 0 &&
           runner_.program().canOverwrite(output, other < wiring_.resultInput ? other : other + 1);
  }

 private:
  KernelPtr head_;
  TileRunner runner_;
  Wiring wiring_;
  size_t headScratch_;
};

}  // namespace

KernelPtr attachEpilogue(KernelPtr& kernel, const Program& program, const Instruction& head,
                         const Instruction& fused, bool onlyReader, int threads, Instruction& joined) {
  if (fused.op != Op::Fused || dynamic_cast<const BlockKernel*>(kernel.get()) == nullptr) return nullptr;
  const ValueId result = head.outputs[0];
  const Type& type = program.typeOf(result);
  const Program& body = *fused.attributes.program("body");
  const Shape space = spaceOf(body);
  if (std::count(fused.inputs.begin(), fused.inputs.end(), result) != 1 ||
      fused.inputs.size() > kMostOperands || type.rank() == 0 || elementCount(space) != type.count() ||
      space.back() % type.shape.back() != 0) {
    return nullptr;
  }
  // A row's reduction needs the whole row, which a block need not hold.
  if (TileProgram(body, 0).needsWholeRows) return nullptr;
  TileProgram tiles(body, type.shape.back());
  if (tiles.needsWholeRows) return nullptr;

  EpilogueKernel::Wiring wiring = {
      static_cast<int>(head.inputs.size()), static_cast<int>(fused.inputs.size()),
      static_cast<int>(std::find(fused.inputs.begin(), fused.inputs.end(), result) - fused.inputs.begin())};
  while (wiring.resultOutput < std::ssize(fused.outputs) &&
         !(onlyReader && tiles.canOverwrite(wiring.resultOutput, wiring.resultInput))) {
    ++wiring.resultOutput;
  }
  joined = head;
  std::remove_copy(fused.inputs.begin(), fused.inputs.end(), std::back_inserter(joined.inputs), result);
  joined.outputs = fused.outputs;
  if (wiring.resultOutput == std::ssize(fused.outputs)) joined.outputs.push_back(result);
  return std::make_unique<EpilogueKernel>(std::move(kernel), std::move(tiles), threads, wiring);
}

}  // namespace lz
