// Gives each thread a run of a narrow weight's rows to multiply with all of the few inputs.
#include "backend/narrow/dot.hpp"

#include <algorithm>

#include "backend/narrow/dot_loops.hpp"
#include "backend/scratch_layout.hpp"
#include "core/ops/narrow.hpp"

namespace lz {
namespace {

class NarrowDotKernel final : public BlockKernel {
 public:
  NarrowDotKernel(const KernelRequest& request, const NarrowMatrix& matrix, int64_t rows)
      : matrix_(matrix),
        isScaled_(request.inputs.size() > 2),
        rows_(rows),
        outputs_(request.outputs[0].shape.back()),
        threads_(threadsFor(outputs_ * matrix.columns, request.threads)),
        workspace_(scratch_.add<float>(dotWorkspace(matrix, rows), threads_)) {}

  size_t scratchBytes() const override { return scratch_.bytes(); }

  void runBlocks(const Buffers& buffers, BlockDone done) const override {
    // No two threads write to one cache line.
    constexpr int64_t kOutputsPerLine = 16;
    NarrowDots dots{matrix_, buffers.input<float>(0), rows_, buffers.output<float>(), outputs_};
    dots.weight.codes = buffers.inputs[1];
    if (isScaled_) dots.weight.scales = buffers.input<float>(2);
    parallelFor(threads_, ceilDivide(outputs_, kOutputsPerLine), [&](int thread, Range lines) {
      const Range own{lines.begin * kOutputsPerLine, std::min(outputs_, lines.end * kOutputsPerLine)};
      multiplyNarrowRows(dots, own, workspace_.in(buffers, thread));
      done(thread, {0, rows_, own.begin, own.size()});
    });
  }

 private:
  NarrowMatrix matrix_;
  bool isScaled_;
  int64_t rows_;
  int64_t outputs_;
  int threads_;
  ScratchLayout scratch_;
  ScratchArray<float> workspace_;
};

}  // namespace

KernelPtr makeNarrowDots(const KernelRequest& request) {
  // More rows repay widening the weight once for all of them.
  constexpr int64_t kMostRows = 6;
  const Type& codes = request.inputs[1];
  const NarrowMatrix matrix{codes.dtype, narrowColumns(codes),
                            request.inputs.size() > 2 ? request.inputs[2].shape.back() : 1};
  const int64_t rows = request.outputs[0].count() / request.outputs[0].shape.back();
  if (!request.attributes.flag("transposed") || rows > kMostRows ||
      matrix.columns / matrix.groups % dotStep() != 0) {
    return nullptr;
  }
  return std::make_unique<NarrowDotKernel>(request, matrix, rows);
}

}  // namespace lz
