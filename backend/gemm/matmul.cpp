// Batched matrix products, split over threads by matrix, then by rows, columns or depth.
#include "backend/gemm/matmul.hpp"

#include <numeric>

#include "backend/gemm/bfloat16.hpp"
#include "backend/gemm/gemm.hpp"
#include "backend/gemm/micro_kernel.hpp"
#include "backend/gemm/strided.hpp"
#include "backend/gemm/zero_rows.hpp"
#include "backend/mixed_precision.hpp"
#include "backend/onednn/primitives.hpp"
#include "backend/parallel_tasks.hpp"
#include "backend/scratch_layout.hpp"
#include "backend/team.hpp"
#include "core/hash.hpp"
#include "core/passes/band_layers.hpp"

namespace lz {
namespace {

Shape batchOf(const Type& type) { return {type.shape.begin(), type.shape.end() - 2}; }

template <typename T>
class MatMul final : public BlockKernel, public Finisher {
 public:
  explicit MatMul(const KernelRequest& request, bool rounds = false)
      : rounds_(rounds),
        skipsZeros_(request.attributes.flag("skips_zeros")),
        transposeA_(request.attributes.flag("transpose_a")),
        transposeB_(request.attributes.flag("transpose_b")),
        rows_(request.outputs[0].shape.end()[-2]),
        columns_(request.outputs[0].shape.back()),
        depth_(request.inputs[0].shape.end()[transposeA_ ? -2 : -1]) {
    const Shape batch = batchOf(request.outputs[0]);
    const bool oneB = elementCount(batchOf(request.inputs[1])) == 1;
    if (oneB && !transposeA_) {
      rows_ *= elementCount(batch);
    } else {
      indicesOfA_ = broadcastMatrixIndices(batchOf(request.inputs[0]), batch);
      indicesOfB_ = broadcastMatrixIndices(batchOf(request.inputs[1]), batch);
    }
    const int64_t matrices = std::ssize(indicesOfA_);
    // With few rows, the time goes into fetching `b`, and with little depth into the result and its epilogue.
    const double work =
        static_cast<double>(matrices * (rows_ + 4) * columns_) * static_cast<double>(depth_ + 8);
    threads_ = threadsForProducts(work, request.threads);
    // With more rows, packing on the way costs too little to keep a second copy of large weights for.
    constexpr int64_t kMostRowsToPackFor = 1024;
    packed_ = std::is_same_v<T, float> && !rounds && request.stable[1] && oneB && columns_ >= 8 &&
              depth_ > 0 &&
              (rows_ <= kMostRowsToPackFor || request.inputs[1].bytes() <= kMostBandedWeightBytes);
    if (matrices < int64_t{4} * threads_) {
      const int parts = threads_ / std::gcd(threads_, static_cast<int>(matrices));
      split_ =
          splitGemm(rows_, columns_, depth_, parts, matrices == 1 && std::is_floating_point_v<T> && !packed_);
      if (matrices == 1 && std::is_floating_point_v<T> && !packed_) followWeightRows(parts);
    }

    if (matrices == 1 && threads_ > 1) chooseCut();
    const int64_t workspace = rounds ? bfloat16Workspace() : gemmWorkspace(columns_, depth_);
    workspace_ = scratch_.add<T>(packed_ && !transposeA_ ? 0 : workspace, threads_);
    partials_ = scratch_.add<T>(rows_ * columns_, split_.depth - 1);
  }

  size_t scratchBytes() const override { return scratch_.bytes(); }
  size_t footprintBytes() const override { return sizeof(*this) + 2 * sizeof(int64_t) * indicesOfA_.size(); }

  std::vector<Packing> packings() const override {
    if constexpr (std::is_same_v<T, float>) {
      if (packed_) {
        Hasher layout;
        layout.add(Op::MatMul, transposeB_, depth_, columns_, format_.width);
        const auto pack = [b = viewOfB(nullptr), depth = depth_, columns = columns_](const void* plain,
                                                                                     void* to) {
          packMatrix({static_cast<const T*>(plain), b.rowStride, b.columnStride}, depth, columns,
                     static_cast<T*>(to));
        };
        return {{1, depth_ * format_.padded(columns_) * sizeof(T), layout.digest().low, pack}};
      }
    }
    return {};
  }

  /// With few rows or columns, an unpacked product is better off as dot products, which have no tile.
  bool canFinish() const override {
    return !rounds_ && !skipsZeros_ && split_.depth == 1 && depth_ > 0 &&
           (packed_ || std::min(rows_, columns_) > 12);
  }

  void runBlocks(const Buffers& buffers, BlockDone done) const override { runFinished(buffers, {}, done); }

  void runFinished(const Buffers& buffers, const Finish& finish, BlockDone done) const override {
    if (cut_ != Cut::None && done.anyThread) {
      parallelTasks(std::min(threads_, split_.parts()), int64_t{split_.parts()} * kPieces,
                    [&](int thread, int64_t task) {
                      Part part = partOf(task / kPieces);
                      Range& side = cut_ == Cut::Rows ? part.rows : part.columns;
                      side = pieceOf(side, static_cast<int>(task % kPieces),
                                     cut_ == Cut::Rows ? kGemmTileRows : format_.width);
                      multiplyPart(buffers, part, thread, finish, done);
                    });
    } else {
      parallelFor(threads_, std::ssize(indicesOfA_) * split_.parts(), [&](int thread, Range tasks) {
        for (int64_t task = tasks.begin; task < tasks.end; ++task)
          multiplyPart(buffers, partOf(task), thread, finish, done);
      });
    }
    if constexpr (std::is_floating_point_v<T>) {
      if (split_.depth > 1) sumPartials(buffers, done);
    }
  }

 private:
  struct Part {
    int64_t matrix;
    int depthPart;
    Range rows;
    Range columns;
  };

  /// Along which side a thread's part is cut into pieces that others can take.
  enum class Cut : uint8_t { None, Rows, Columns };

  /// Each further piece of the rows fetches or packs `b` again, and each of the columns `a`.
  void chooseCut() {
    constexpr double kLeastProducts = 5e6;
    constexpr double kMostOverhead = 0.025;
    const Part part = partOf(0);
    const auto rows = static_cast<double>(part.rows.size());
    const auto columns = static_cast<double>(part.columns.size());
    const double ofRows = (packed_ ? 4 : 12) / rows;
    const double ofColumns = (transposeA_ ? 9 : 4) / columns;
    if (rows * columns * static_cast<double>(depth_) / split_.depth > kLeastProducts &&
        std::min(ofRows, ofColumns) <= kMostOverhead)
      cut_ = ofRows < ofColumns ? Cut::Rows : Cut::Columns;
  }

  /// A trained weight that outweighs the batch goes through three products and an update in each step. If a
  /// thread has the same rows of it in all of them, they stay in its cache.
  void followWeightRows(int parts) {
    const int64_t weightRows = transposeA_ ? rows_ : transposeB_ ? columns_ : depth_;
    const int64_t batch = transposeA_ ? depth_ : rows_;
    if (weightRows < parts * batch || weightRows < 2 * parts * format_.width) return;
    split_ = {};
    (transposeA_ ? split_.rows : transposeB_ ? split_.columns : split_.depth) = parts;
  }

  MatrixView<T> viewOfA(const T* data) const {
    return transposeA_ ? MatrixView<T>{data, 1, rows_} : MatrixView<T>{data, depth_, 1};
  }
  MatrixView<T> viewOfB(const T* data) const {
    return transposeB_ ? MatrixView<T>{data, 1, depth_} : MatrixView<T>{data, columns_, 1};
  }

  Part partOf(int64_t task) const {
    const auto part = static_cast<int>(task % split_.parts());
    const Range panels =
        shareOf(ceilDivide(columns_, format_.width), split_.columns, part / split_.rows % split_.columns);
    return {task / split_.parts(),
            part / (split_.rows * split_.columns),
            shareOf(rows_, split_.rows, part % split_.rows),
            {panels.begin * format_.width, std::min(columns_, panels.end * format_.width)}};
  }

  void multiplyPart(const Buffers& buffers, const Part& part, int thread, const Finish& finish,
                    BlockDone done) const {
    const int64_t matrix = part.matrix;
    const int depthPart = part.depthPart;
    const Range rows = part.rows;
    const Range columns = part.columns;
    const Range depth = shareOf(depth_, split_.depth, depthPart);
    const T* a = buffers.input<T>(0) + indicesOfA_[matrix] * rows_ * depth_;
    const T* b = buffers.input<T>(1) + indicesOfB_[matrix] * depth_ * columns_;
    T* c = depthPart == 0 ? buffers.output<T>() + matrix * rows_ * columns_
                          : partials_.in(buffers, depthPart - 1);

    Gemm<T> product{.rows = rows.size(),
                    .columns = columns.size(),
                    .depth = depth.size(),
                    .a = viewOfA(a).from(rows.begin, depth.begin),
                    .c = c + rows.begin * columns_ + columns.begin,
                    .cStride = columns_,
                    .finish = finish.from(matrix * rows_ + rows.begin, columns.begin, columns_)};
    T* workspace = workspace_.in(buffers, thread);
    if (!packed_) {
      product.b = viewOfB(b).from(depth.begin, columns.begin);
    } else {
      product.packedB = b + columns.begin * depth_;
      if (cut_ == Cut::Columns && columns.end < columns_ && rows.size() <= kMostStreamingRows) {
        product.next = b + columns.end * depth_;
        product.nextCount = columns.size() * depth_;
      }
    }
    const auto handOver = [&](const Block& block) {
      if (split_.depth > 1) return;
      done(thread, {matrix * rows_ + rows.begin + block.firstRow, block.rows,
                    columns.begin + block.firstColumn, block.columns});
    };
    if constexpr (std::is_same_v<T, float>) {
      const auto multiply = [&](const Gemm<float>& part, GemmDone partDone) {
        rounds_ ? gemmInBFloat16(part, workspace, partDone) : gemm(part, workspace, partDone);
      };
      skipsZeros_ && !packed_ ? multiplyAroundZeros(product, handOver, multiply)
                              : multiply(product, handOver);
    } else {
      gemm(product, workspace, handOver);
    }
  }

  void sumPartials(const Buffers& buffers, BlockDone done) const {
    parallelFor(threadsFor(rows_ * columns_ * split_.depth, threads_), rows_, [&](int thread, Range rows) {
      const int64_t first = rows.begin * columns_;
      for (int part = 1; part < split_.depth; ++part) {
        addRows<T>({partials_.in(buffers, part - 1) + first, 0, buffers.output<T>() + first, 0, 1,
                    rows.size() * columns_});
      }
      done(thread, {rows.begin, rows.size(), 0, columns_});
    });
  }

  /// Whether it multiplies in bfloat16.
  bool rounds_;
  bool skipsZeros_;
  bool transposeA_;
  bool transposeB_;
  bool packed_ = false;
  int64_t rows_;
  int64_t columns_;
  int64_t depth_;
  Ints indicesOfA_ = {0};
  Ints indicesOfB_ = {0};
  PanelFormat format_ = panelFormat<T>();
  int threads_ = 1;
  GemmSplit split_;
  Cut cut_ = Cut::None;
  ScratchLayout scratch_;
  ScratchArray<T> workspace_;
  ScratchArray<T> partials_;
};

/// Null where float32 is asked for, or is faster.
KernelPtr makeInBFloat16(const KernelRequest& request) {
  const Shape& right = request.inputs[1].shape;
  const BFloat16Unit unit = bfloat16UnitFor(request, std::min(right.back(), right.end()[-2]));
  if (unit == BFloat16Unit::None) return nullptr;
  const Type& result = request.outputs[0];
  const bool oneB = elementCount(batchOf(request.inputs[1])) == 1;
  const int64_t rows = oneB ? result.count() / result.shape.back() : result.shape.end()[-2];
  // Rounding `b` in every run takes some rows to repay. oneDNN rounds a stable one once, and reads half the
  // bytes.
  constexpr int64_t kLeastRows = 48;
  const bool roundsOnce = request.stable[1] && rows <= 4 * kLeastRows && oneDnnHasBFloat16();
  if (!roundsOnce && rows < kLeastRows) return nullptr;
  if (!roundsOnce && unit == BFloat16Unit::Ours) return std::make_unique<MatMul<float>>(request, true);
  return makeOneDnnMatMul(request);
}

}  // namespace

Ints broadcastMatrixIndices(const Shape& own, const Shape& batch) {
  Ints indices = {0};
  const Ints strides = stridesOf(own);
  for (int64_t axis = 0; axis < std::ssize(batch); ++axis) {
    const int64_t ownAxis = axis - std::ssize(batch) + std::ssize(own);
    const int64_t stride = ownAxis < 0 || own[ownAxis] == 1 ? 0 : strides[ownAxis];
    Ints longer;
    for (const int64_t index : indices) {
      for (int64_t i = 0; i < batch[axis]; ++i) longer.push_back(index + i * stride);
    }
    indices = std::move(longer);
  }
  return indices;
}

KernelPtr makeMatMul(const KernelRequest& request) {
  if (KernelPtr kernel = makeInBFloat16(request)) return kernel;
  switch (request.outputs[0].dtype) {
    case DType::Float32:
      return makeKernelOf<MatMul<float>>(request);
    case DType::Float64:
      return makeKernelOf<MatMul<double>>(request);
    default:
      return makeKernelOf<MatMul<uint64_t>>(request);
  }
}

}  // namespace lz
