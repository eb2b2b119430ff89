// Products with narrow weights. Each block of the weight is widened into the panels that the float32 product
// reads from cache, so no float copy of the weight exists.
#include "backend/narrow/kernels.hpp"

#include "backend/gemm/gemm.hpp"
#include "backend/gemm/strided.hpp"
#include "backend/narrow/dot.hpp"
#include "backend/narrow/widen.hpp"
#include "backend/scratch_layout.hpp"
#include "backend/team.hpp"
#include "core/ops/narrow.hpp"

namespace lz {
namespace {

// The rows that are widened at once before they are transposed, so that they stay in L1.
constexpr int64_t kBand = 16;

/// The operands from `first` on.
class NarrowOperand {
 public:
  NarrowOperand(const KernelRequest& request, int first)
      : first_(first), scaled_(std::ssize(request.inputs) > first + 1) {
    const Type codes =
        scaled_ ? codesAsRows(request.inputs[first], request.inputs[first + 1]) : request.inputs[first];
    matrix_ = {codes.dtype, narrowColumns(codes), scaled_ ? request.inputs[first + 1].shape.back() : 1};
  }

  int64_t columns() const { return matrix_.columns; }
  NarrowMatrix in(const Buffers& buffers) const {
    NarrowMatrix matrix = matrix_;
    matrix.codes = buffers.inputs[first_];
    if (scaled_) matrix.scales = buffers.input<float>(first_ + 1);
    return matrix;
  }

 private:
  int first_;
  bool scaled_;
  NarrowMatrix matrix_;
};

/// Row `i` of the block becomes column `i` of `to`. `band` has room for `kBand` of its rows.
void widenTransposed(const NarrowMatrix& matrix, const Block& block, float* band, float* to,
                     int64_t toStride) {
  for (int64_t row = 0; row < block.rows; row += kBand) {
    const int64_t rows = std::min(kBand, block.rows - row);
    widenBlock(matrix, {block.firstRow + row, rows, block.firstColumn, block.columns}, band, block.columns);
    transposeRows<float>({band, block.columns, to + row, toStride, rows, block.columns});
  }
}

class Unpack final : public Kernel {
 public:
  explicit Unpack(const KernelRequest& request)
      : weight_(request, 0),
        transposed_(request.attributes.flag("transposed")),
        rows_(request.outputs[0].count() / weight_.columns()),
        threads_(threadsFor(request.outputs[0].count(), request.threads)),
        bands_(scratch_.add<float>(transposed_ ? kBand * weight_.columns() : 0, threads_)) {}

  size_t scratchBytes() const override { return scratch_.bytes(); }

  void run(const Buffers& buffers) const override {
    const NarrowMatrix matrix = weight_.in(buffers);
    parallelFor(threads_, rows_, [&](int thread, Range rows) {
      const Block block{rows.begin, rows.size(), 0, matrix.columns};
      float* to = buffers.output<float>();
      if (transposed_)
        return widenTransposed(matrix, block, bands_.in(buffers, thread), to + rows.begin, rows_);
      widenBlock(matrix, block, to + rows.begin * matrix.columns, matrix.columns);
    });
  }

 private:
  NarrowOperand weight_;
  bool transposed_;
  int64_t rows_;
  int threads_;
  ScratchLayout scratch_;
  ScratchArray<float> bands_;
};

class PackedMatMul final : public BlockKernel {
 public:
  explicit PackedMatMul(const KernelRequest& request)
      : weight_(request, 1),
        transposed_(request.attributes.flag("transposed")),
        columns_(request.outputs[0].shape.back()),
        rows_(request.outputs[0].count() / columns_),
        depth_(request.inputs[0].shape.back()),
        byDots_(transposed_ && rows_ <= kMostRowsForDots) {
    const int64_t depthBlocks = std::max<int64_t>(1, ceilDivide(depth_, kMostDepth));
    blockDepth_ = byDots_ ? depth_ : roundUp(ceilDivide(std::max<int64_t>(depth_, 1), depthBlocks), 16);
    blockColumns_ = byDots_ ? kBand : std::max(format_.width, kBlockOfWeights / blockDepth_ & -format_.width);
    // With few rows, the time goes into widening.
    threads_ = threadsForProducts(static_cast<double>((rows_ + 4) * columns_) * static_cast<double>(depth_),
                                  request.threads);
    split_ = splitGemm(rows_, columns_, depth_, threads_, false);
    widened_ = scratch_.add<float>(blockDepth_ * blockColumns_, threads_);
    bands_ = scratch_.add<float>(kBand * blockDepth_, threads_);
    workspace_ = scratch_.add<float>(gemmWorkspace(blockColumns_, blockDepth_), threads_);
  }

  size_t scratchBytes() const override { return scratch_.bytes(); }

  void runBlocks(const Buffers& buffers, BlockDone done) const override {
    parallelFor(threads_, split_.parts(), [&](int thread, Range parts) {
      for (auto part = static_cast<int>(parts.begin); part < parts.end; ++part) {
        const Range rows = shareOf(rows_, split_.rows, part % split_.rows);
        const Range panels = shareOf(ceilDivide(columns_, format_.width), split_.columns, part / split_.rows);
        const int64_t end = std::min(columns_, panels.end * format_.width);
        for (int64_t column = panels.begin * format_.width; column < end; column += blockColumns_) {
          multiply(buffers, {rows.begin, rows.size(), column, std::min(blockColumns_, end - column)}, thread,
                   done);
        }
      }
    });
  }

 private:
  // A widened block fills less than half of L2, as a packed block of a float32 weight does.
  static constexpr int64_t kMostDepth = 384;
  static constexpr int64_t kBlockOfWeights = 56 * 1024;
  // So few rows do not repay transposing the weight.
  static constexpr int64_t kMostRowsForDots = 6;

  /// Computes one part of the result, over the whole depth.
  void multiply(const Buffers& buffers, const Block& part, int thread, BlockDone done) const {
    const NarrowMatrix matrix = weight_.in(buffers);
    float* widened = widened_.in(buffers, thread);
    for (int64_t k = 0; k == 0 || k < depth_; k += blockDepth_) {
      Gemm<float> product{.rows = part.rows,
                          .columns = part.columns,
                          .depth = std::min(blockDepth_, depth_ - k),
                          .a = {buffers.input<float>(0) + part.firstRow * depth_ + k, depth_},
                          .c = buffers.output<float>() + part.firstRow * columns_ + part.firstColumn,
                          .cStride = columns_,
                          .accumulate = k > 0};
      if (byDots_) {
        widenBlock(matrix, {part.firstColumn, part.columns, 0, depth_}, widened, depth_);
        product.b = {widened, 1, depth_};
      } else {
        widenPanels(matrix, {k, product.depth, part.firstColumn, part.columns}, bands_.in(buffers, thread),
                    widened);
        product.packedB = widened;
      }
      gemm(product, workspace_.in(buffers, thread), [&](const Block& block) {
        if (k + product.depth < depth_) return;
        done(thread, {part.firstRow + block.firstRow, block.rows, part.firstColumn + block.firstColumn,
                      block.columns});
      });
    }
  }

  /// `block` is a part of the product's right operand.
  void widenPanels(const NarrowMatrix& matrix, const Block& block, float* band, float* panels) const {
    for (int64_t column = 0; column < block.columns; column += format_.width) {
      const int64_t width = format_.widthAt(column, block.columns);
      const int64_t across = std::min(width, block.columns - column);
      float* panel = panels + column * block.rows;
      if (across < width) std::fill_n(panel, width * block.rows, 0.0F);
      if (transposed_) {
        widenTransposed(matrix, {block.firstColumn + column, across, block.firstRow, block.rows}, band, panel,
                        width);
      } else {
        widenBlock(matrix, {block.firstRow, block.rows, block.firstColumn + column, across}, panel, width);
      }
    }
  }

  NarrowOperand weight_;
  bool transposed_;
  int64_t columns_;
  int64_t rows_;
  int64_t depth_;
  bool byDots_;
  int64_t blockDepth_ = 0;
  int64_t blockColumns_ = 0;
  PanelFormat format_ = panelFormat<float>();
  int threads_ = 1;
  GemmSplit split_;
  ScratchLayout scratch_;
  ScratchArray<float> widened_;
  ScratchArray<float> bands_;
  ScratchArray<float> workspace_;
};

KernelPtr makePackedMatMul(const KernelRequest& request) {
  if (KernelPtr dots = makeNarrowDots(request)) return dots;
  return makeKernelOf<PackedMatMul>(request);
}

}  // namespace

KernelRows narrowKernels() {
  return {{Op::UnpackWeight, makeKernelOf<Unpack>}, {Op::PackedMatMul, makePackedMatMul}};
}

}  // namespace lz
