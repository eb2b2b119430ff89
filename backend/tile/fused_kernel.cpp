// The kernel of a fused op: splits its index space among threads.
#include <algorithm>
#include <cstring>

#include "backend/team.hpp"
#include "backend/tile/tile_runner.hpp"
#include "core/shape_math.hpp"

namespace lz {
namespace {

struct Split {
  int threads = 1;
  bool byColumns = false;
  /// Shares are multiples of this many rows or columns.
  int64_t unit = 1;
  bool sharedTotals = false;
};

Split splitOf(const TileProgram& program, int threads) {
  const auto touched = static_cast<int64_t>(program.loads.size() + program.stores.size());
  threads = threadsFor(program.count * (program.cost + touched) / 2, threads);
  const int64_t rows = program.count / program.columns();
  const Split byColumns = {threads, true, kPeriodUnit};

  // Totals of their own cost each thread as much as a short reduction does, so there they keep apart instead.
  const auto allKeep = [&](size_t axis) {
    return std::all_of(
        program.reductions.begin(), program.reductions.end(), [&](const TileReduction& reduction) {
          return !reduction.cascades &&
                 (threads == 1 || (reduction.strides[axis] != 0 && program.count / reduction.count < 64));
        });
  };
  if (!program.reductions.empty() && program.space.size() > 1) {
    if (allKeep(0) && program.space[0] >= threads) return {threads, false, rows / program.space[0], true};
    if (allKeep(program.space.size() - 1) && !program.needsWholeRows)
      return {threads, true, kPeriodUnit, true};
  }
  const bool rowsSplitEvenly = rows % threads == 0 || rows >= int64_t{8} * threads;
  return rowsSplitEvenly || program.needsWholeRows ? Split{threads} : byColumns;
}

class FusedKernel : public Kernel {
 public:
  FusedKernel(TileProgram program, const Split& split)
      : split_(split), runner_(std::move(program), split.threads, split.sharedTotals) {}

  void run(const Buffers& buffers) const override {
    const int64_t columns = runner_.program().columns();
    const int64_t rows = runner_.program().count / columns;
    const int64_t length = split_.byColumns ? columns : rows;
    runner_.begin(buffers);
    parallelFor(split_.threads, ceilDivide(length, split_.unit), [&](int thread, Range share) {
      const int64_t first = share.begin * split_.unit;
      const int64_t size = std::min(share.end * split_.unit, length) - first;
      runner_.runBlock(buffers, thread,
                       split_.byColumns ? Block{0, rows, first, size} : Block{first, size, 0, columns});
    });
    runner_.end(buffers);
  }

  size_t scratchBytes() const override { return runner_.scratchBytes(); }
  bool canOverwrite(int output, int input) const override {
    return runner_.program().canOverwrite(output, input);
  }
  size_t footprintBytes() const override { return runner_.footprintBytes(); }

 private:
  Split split_;
  TileRunner runner_;
};

KernelPtr makeFused(const KernelRequest& request) {
  TileProgram program(*request.attributes.program("body"), 0);
  const Split split = splitOf(program, request.threads);
  return std::make_unique<FusedKernel>(std::move(program), split);
}

/// Every reduction that has something to reduce is fused, so this is what is left.
class EmptyReduction : public Kernel {
 public:
  explicit EmptyReduction(const KernelRequest& request)
      : count_(request.outputs[0].count()), identity_(identityTensor(request.op, request.outputs[0].dtype)) {}

  void run(const Buffers& buffers) const override {
    const size_t size = identity_.bytes();
    for (int64_t i = 0; i < count_; ++i)
      std::memcpy(buffers.output<std::byte>() + i * size, identity_.data(), size);
  }

 private:
  static Tensor identityTensor(Op op, DType dtype) {
    if (isFloating(dtype)) return Tensor::scalar(identityOf<double>(op), dtype);
    return visitElementType(dtype, [&]<typename T>(T) {
      if constexpr (std::is_integral_v<T>) return Tensor::scalar(identityOf<T>(op), dtype);
      return Tensor();
    });
  }

  int64_t count_;
  Tensor identity_;
};

}  // namespace

KernelRows tileKernels() {
  constexpr auto kEmpty = makeKernelOf<EmptyReduction>;
  return {
      {Op::Fused, makeFused}, {Op::Sum, kEmpty}, {Op::Prod, kEmpty}, {Op::Max, kEmpty}, {Op::Min, kEmpty}};
}

}  // namespace lz
