// Any convolution as matrix products: a cache-sized block of windows at a time is copied into the rows of a
// matrix, or for the input's gradient added back from them.
#include <bit>
#include <numeric>
#include <utility>

#include "backend/conv/conv.hpp"
#include "backend/gemm/gemm.hpp"
#include "backend/gemm/sparse.hpp"
#include "backend/gemm/strided.hpp"
#include "backend/parallel_tasks.hpp"
#include "backend/window/walk.hpp"

namespace lz {
namespace {

// The windows over some of the input's channels, as a matrix [pixels, taps * channels].
template <typename T>
class Patches {
 public:
  Patches(const ConvShape& shape, int64_t mostChannels, int threads, ScratchLayout& scratch)
      : taps_(shape.window.taps()),
        pixelSize_(shape.allInputs()),
        stride_(taps_ * mostChannels < 64 ? taps_ * mostChannels : inOddLines(taps_ * mostChannels)),
        // Fills part of L2, but has enough rows to repay fetching the weights.
        mostRows_(std::clamp<int64_t>(32768 / stride_, 120, 384)),
        walk_(shape.window, WindowWalk::Direction::Forward, mostRows_),
        matrix_(scratch.add<T>(mostRows_ * stride_, threads)),
        tapList_(scratch.add<Tap>(walk_.mostTaps(), threads)) {}

  const WindowWalk& walk() const { return walk_; }
  int64_t stride() const { return stride_; }
  int64_t mostRows() const { return mostRows_; }
  T* matrix(const Buffers& buffers, int thread) const { return matrix_.in(buffers, thread); }

  void forEachBlock(Range segments, FunctionRef<void(Range block, Range pixels)> visit) const {
    const int64_t blocks = ceilDivide(segments.size(), mostRows_ / walk_.segmentLength());
    for (int64_t i = 0; i < blocks; ++i) {
      const Range block{segments.begin + segments.size() * i / blocks,
                        segments.begin + segments.size() * (i + 1) / blocks};
      visit(block, walk_.pixelsOf(block));
    }
  }

  void gather(const Buffers& buffers, int thread, Range block, const T* x, Range channels) const {
    T* rows = matrix(buffers, thread);
    const int64_t first = walk_.pixelsOf(block).begin;
    walk_.forEachRun(block, tapList_.in(buffers, thread), [&](const PixelRun& run) {
      T* to = rows + (run.target - first) * stride_;
      if (std::ssize(run.taps) < taps_) std::fill_n(to, run.count * stride_, T{});
      forEachSpan(run, channels, [&](int64_t inPixels, int64_t inRow, int64_t length) {
        copyRows<T>({x + inPixels, run.sourceStep * pixelSize_, to + inRow, stride_, run.count, length});
      });
    });
  }

  /// A bit for each of up to 64 taps that meets the image, and not the padding, somewhere in the block.
  uint64_t tapsInside(const Buffers& buffers, int thread, Range block) const {
    uint64_t inside = 0;
    walk_.forEachRun(block, tapList_.in(buffers, thread), [&](const PixelRun& run) {
      for (const Tap& tap : run.taps) inside |= uint64_t{1} << tap.index;
    });
    return inside;
  }

  void scatter(const Buffers& buffers, int thread, Range block, T* x, Range channels) const {
    const T* rows = matrix(buffers, thread);
    const int64_t first = walk_.pixelsOf(block).begin;
    walk_.forEachRun(block, tapList_.in(buffers, thread), [&](const PixelRun& run) {
      const T* from = rows + (run.target - first) * stride_;
      forEachSpan(run, channels, [&](int64_t inPixels, int64_t inRow, int64_t length) {
        addRows<T>({from + inRow, stride_, x + inPixels, run.sourceStep * pixelSize_, run.count, length});
      });
    });
  }

 private:
  // Joins the taps that are neighbours both in the image and in the row.
  template <typename Visit>
  void forEachSpan(const PixelRun& run, Range channels, const Visit& visit) const {
    for (int64_t i = 0, count = 0; i < std::ssize(run.taps); i += count) {
      const Tap tap = run.taps[i];
      count = 1;
      while (channels.size() == pixelSize_ && i + count < std::ssize(run.taps) &&
             run.taps[i + count].index == tap.index + count &&
             run.taps[i + count].source == tap.source + count) {
        ++count;
      }
      visit(tap.source * pixelSize_ + channels.begin, tap.index * channels.size(), count * channels.size());
    }
  }

  int64_t taps_;
  int64_t pixelSize_;
  int64_t stride_;
  int64_t mostRows_;
  WindowWalk walk_;
  ScratchArray<T> matrix_;
  ScratchArray<Tap> tapList_;
};

// The gradients work on slices of a group's input channels, which keep the patches small and give threads
// parts that they can write alone.
class ChannelSlices {
 public:
  explicit ChannelSlices(const ConvShape& shape, int64_t wanted = 1) : inputs_(shape.inputs) {
    const int64_t byCache = ceilDivide(shape.inputs * shape.window.taps(), 640);
    size_ = std::min(inputs_, roundUp(ceilDivide(inputs_, std::max(byCache, wanted)), 16));
    perGroup_ = ceilDivide(inputs_, size_);
    count_ = perGroup_ * shape.groups;
  }

  int64_t count() const { return count_; }
  int64_t mostChannels() const { return size_; }
  int64_t group(int64_t slice) const { return slice / perGroup_; }
  int64_t firstInGroup(int64_t slice) const { return slice % perGroup_ * size_; }
  Range channels(int64_t slice) const {
    const int64_t origin = group(slice) * inputs_;
    return {origin + firstInGroup(slice), origin + std::min(inputs_, firstInGroup(slice) + size_)};
  }

 private:
  int64_t inputs_;
  int64_t size_;
  int64_t perGroup_;
  int64_t count_;
};

/// Whether the result's gradient, which is input 0, is mostly zeros.
template <typename T>
bool hasSparseGradient(const Buffers& buffers, const ConvShape& shape, int64_t columns) {
  const int64_t count = shape.window.images * shape.window.outputPixels() * shape.allOutputs();
  return std::is_same_v<T, float> && isSparse(buffers.input<float>(0), count, columns);
}

template <typename T>
void multiplyGradient(const Gemm<T>& product, bool sparse, T* workspace) {
  if constexpr (std::is_same_v<T, float>) {
    if (sparse && sparseWorkspace(product.columns) > 0) return multiplySparse(product, workspace);
  }
  gemm(product, workspace);
}

template <typename T>
class Forward final : public ArrangingKernel<T>, public Finisher {
 public:
  Forward(const KernelRequest& request, const ConvShape& shape)
      : shape_(shape),
        depth_(shape.window.taps() * shape.inputs),
        panels_(ceilDivide(shape.outputs, format_.width)),
        split_(splitGemm(shape.window.images * shape.window.outputPixels(), shape.outputs, depth_,
                         threadsForProducts(shape.products(), request.threads), false)),
        patches_(shape, shape.inputs, split_.parts(), this->scratch),
        workspace_(this->scratch.template add<T>(gemmWorkspace(0, depth_), split_.parts())) {
    this->planWeights(request, shape.groups * groupSize(), shape.groups * panels_, {format_.width});
  }

  size_t footprintBytes() const override { return sizeof(*this) + patches_.walk().footprintBytes(); }

  void runBlocks(const Buffers& buffers, BlockDone done) const override { runFinished(buffers, {}, done); }

  void runFinished(const Buffers& buffers, const Finish& finish, BlockDone done) const override {
    const T* weights = this->arrangedWeights(buffers);
    const int64_t allPixels = shape_.window.images * shape_.window.outputPixels();
    const bool inPieces = done.anyThread && allPixels >= 5 * patches_.mostRows() * split_.rows;
    parallelTasks(
        split_.parts(), int64_t{split_.parts()} * (inPieces ? kPieces : 1), [&](int thread, int64_t task) {
          const auto part = static_cast<int>(inPieces ? task / kPieces : task);
          const Range panels = shareOf(panels_, split_.columns, part / split_.rows);
          const Range columns{panels.begin * format_.width,
                              std::min(shape_.outputs, panels.end * format_.width)};
          Range segments = shareOf(patches_.walk().segments(), split_.rows, part % split_.rows);
          if (inPieces) segments = pieceOf(segments, static_cast<int>(task % kPieces));
          patches_.forEachBlock(segments, [&](Range block, Range pixels) {
            const uint64_t taps = skipsTaps() ? patches_.tapsInside(buffers, thread, block) : 0;
            for (int64_t group = 0; group < shape_.groups; ++group) {
              patches_.gather(buffers, thread, block, buffers.input<T>(0),
                              {group * shape_.inputs, (group + 1) * shape_.inputs});
              const int64_t first = group * shape_.outputs + columns.begin;
              multiply(Gemm<T>{.rows = pixels.size(),
                               .columns = columns.size(),
                               .depth = depth_,
                               .a = {patches_.matrix(buffers, thread), patches_.stride()},
                               .packedB = weights + group * groupSize() + columns.begin * depth_,
                               .c = buffers.output<T>() + pixels.begin * shape_.allOutputs() + first,
                               .cStride = shape_.allOutputs(),
                               .finish = finish.from(pixels.begin, first, shape_.allOutputs())},
                       taps, workspace_.in(buffers, thread));
              if (split_.columns > 1) done(thread, {pixels.begin, pixels.size(), first, columns.size()});
            }
            if (split_.columns == 1) done(thread, {pixels.begin, pixels.size(), 0, shape_.allOutputs()});
          });
        });
  }

 private:
  /// With a wide dilation, whole taps of a block lie in the padding.
  bool skipsTaps() const {
    return shape_.inputs >= 16 && shape_.window.taps() < 64 &&
           std::ranges::any_of(
               shape_.window.axes, [](const WindowAxis& axis) { return 4 * axis.before > axis.input; });
  }

  /// Leaves out the depth of the taps whose bits are clear, unless all are.
  void multiply(const Gemm<T>& whole, uint64_t taps, T* workspace) const {
    if (taps == 0 || std::popcount(taps) == shape_.window.taps()) return gemm(whole, workspace);
    Gemm<T> part = whole;
    for (int64_t column = 0; column < whole.columns; column += format_.width) {
      part.columns = std::min(format_.width, whole.columns - column);
      part.c = whole.c + column;
      for (uint64_t left = taps; left != 0;) {
        const int first = std::countr_zero(left);
        const int count = std::countr_one(left >> first);
        part.accumulate = left != taps;
        left = left >> (first + count) << (first + count);
        part.depth = count * shape_.inputs;
        part.a = whole.a.from(0, first * shape_.inputs);
        part.packedB =
            whole.packedB + column * depth_ + first * shape_.inputs * format_.widthAt(column, whole.columns);
        part.finish = left == 0 ? whole.finish.from(0, column, whole.cStride) : Finish();
        gemm(part, workspace);
      }
    }
  }

  int64_t groupSize() const { return depth_ * format_.padded(shape_.outputs); }

  // One panel, as [tap, input channel, output channel].
  void arrange(const T* plain, T* arranged, int64_t piece) const override {
    const int64_t taps = shape_.window.taps();
    const int64_t group = piece / panels_;
    const int64_t column = piece % panels_ * format_.width;
    const int64_t width = format_.widthAt(column, shape_.outputs);
    const int64_t columns = std::min(width, shape_.outputs - column);
    const T* from = plain + (group * shape_.outputs + column) * depth_;
    T* panel = arranged + group * groupSize() + column * depth_;
    if (columns < width) std::fill_n(panel, width * depth_, T{});
    if (taps == 1) return transposeRows<T>({from, depth_, panel, width, columns, depth_});
    for (int64_t c = 0; c < shape_.inputs; ++c) {
      transposeRows<T>({from + c * taps, depth_, panel + c * width, shape_.inputs * width, columns, taps});
    }
  }

  ConvShape shape_;
  PanelFormat format_ = panelFormat<T>();
  int64_t depth_;
  int64_t panels_;
  GemmSplit split_;
  Patches<T> patches_;
  ScratchArray<T> workspace_;
};

template <typename T>
class InputGradient final : public ArrangingKernel<T> {
 public:
  InputGradient(const KernelRequest& request, const ConvShape& shape)
      : shape_(shape),
        threads_(threadsForProducts(shape.products(), request.threads)),
        slices_(shape, ceilDivide(threads_, shape.window.images * shape.groups)),
        patches_(shape, slices_.mostChannels(), threads_, this->scratch),
        workspace_(this->scratch.template add<T>(
            std::max(gemmWorkspace(patches_.stride(), shape.outputs), sparseWorkspace(patches_.stride())),
            threads_)) {
    const int64_t images = shape.window.images;
    const int64_t imagesAtOnce = std::max<int64_t>(1, patches_.mostRows() / shape.window.outputPixels());
    batches_ = std::min(images, roundUp(ceilDivide(images, imagesAtOnce), threads_));
    this->planWeights(request, request.inputs[1].count(), slices_.count(), {slices_.mostChannels()});
  }

  size_t footprintBytes() const override { return sizeof(*this) + patches_.walk().footprintBytes(); }

  void runBlocks(const Buffers& buffers, BlockDone done) const override {
    const T* weights = this->arrangedWeights(buffers);
    const bool sparse = hasSparseGradient<T>(buffers, shape_, patches_.stride());
    parallelFor(threads_, batches_ * slices_.count(), [&](int thread, Range tasks) {
      for (int64_t task = tasks.begin; task < tasks.end; ++task) {
        const int64_t batch = task / slices_.count();
        const Range images{shape_.window.images * batch / batches_,
                           shape_.window.images * (batch + 1) / batches_};
        const int64_t slice = task % slices_.count();
        // The slices that this thread has of these images are cleared and handed over together.
        const int64_t first = slices_.channels(std::max<int64_t>(0, slice - (task - tasks.begin))).begin;
        const int64_t end = slices_.channels(std::min(slices_.count(), slice + tasks.end - task) - 1).end;
        const Block block{images.begin * shape_.window.inputPixels(),
                          images.size() * shape_.window.inputPixels(), first, end - first};
        if (slices_.channels(slice).begin == first) clear(buffers.output<T>(), block);
        addSlice(buffers, thread, weights, images, slice, sparse);
        if (slices_.channels(slice).end == end) done(thread, block);
      }
    });
  }

 private:
  int64_t offsetOf(int64_t slice) const {
    return slices_.channels(slice).begin * shape_.outputs * shape_.window.taps();
  }

  // One slice, as [output channel, tap, input channel].
  void arrange(const T* plain, T* arranged, int64_t slice) const override {
    const int64_t taps = shape_.window.taps();
    const int64_t channels = slices_.channels(slice).size();
    for (int64_t o = 0; o < shape_.outputs; ++o) {
      const int64_t row = slices_.group(slice) * shape_.outputs + o;
      transposeRows<T>({plain + (row * shape_.inputs + slices_.firstInGroup(slice)) * taps, taps,
                        arranged + offsetOf(slice) + o * taps * channels, channels, channels, taps});
    }
  }

  void clear(T* dx, const Block& block) const {
    T* first = dx + block.firstRow * shape_.allInputs() + block.firstColumn;
    if (block.columns == shape_.allInputs()) {
      std::fill_n(first, block.rows * block.columns, T{});
      return;
    }
    for (int64_t row = 0; row < block.rows; ++row)
      std::fill_n(first + row * shape_.allInputs(), block.columns, T{});
  }

  void addSlice(const Buffers& buffers, int thread, const T* weights, Range images, int64_t slice,
                bool sparse) const {
    const Range channels = slices_.channels(slice);
    const int64_t columns = shape_.window.taps() * channels.size();
    const MatrixView<T> dy{buffers.input<T>(0) + slices_.group(slice) * shape_.outputs, shape_.allOutputs()};
    const int64_t perImage = patches_.walk().segmentsPerImage();
    patches_.forEachBlock({images.begin * perImage, images.end * perImage}, [&](Range block, Range pixels) {
      multiplyGradient(Gemm<T>{.rows = pixels.size(),
                               .columns = columns,
                               .depth = shape_.outputs,
                               .a = dy.from(pixels.begin, 0),
                               .b = {weights + offsetOf(slice), columns},
                               .c = patches_.matrix(buffers, thread),
                               .cStride = patches_.stride()},
                       sparse, workspace_.in(buffers, thread));
      patches_.scatter(buffers, thread, block, buffers.output<T>(), channels);
    });
  }

  ConvShape shape_;
  int threads_;
  int64_t batches_ = 1;
  ChannelSlices slices_;
  Patches<T> patches_;
  ScratchArray<T> workspace_;
};

template <typename T>
class WeightGradient final : public Kernel {
 public:
  WeightGradient(const KernelRequest& request, const ConvShape& shape)
      : shape_(shape),
        threads_(threadsForProducts(shape.products(), request.threads)),
        slices_(shape),
        patches_(shape, slices_.mostChannels(), threads_, scratch_),
        pixelParts_(static_cast<int>(std::min<int64_t>(
            patches_.walk().segments(), slices_.count() >= int64_t{4} * threads_
                                            ? 1
                                            : threads_ / std::gcd<int64_t>(threads_, slices_.count())))),
        workspace_(scratch_.add<T>(
            std::max(gemmWorkspace(std::max(shape.outputs, patches_.stride()), patches_.mostRows()),
                     sparseWorkspace(patches_.stride())),
            threads_)),
        sums_(scratch_.add<T>(slices_.mostChannels() * shape.window.taps() * shape.outputs,
                              pixelParts_ == 1 ? threads_ : slices_.count() * pixelParts_)) {}

  size_t scratchBytes() const override { return scratch_.bytes(); }
  size_t footprintBytes() const override { return sizeof(*this) + patches_.walk().footprintBytes(); }

  void run(const Buffers& buffers) const override {
    const Sums order =
        hasSparseGradient<T>(buffers, shape_, patches_.stride()) ? Sums::ByOutputSparse : denseOrder();
    parallelFor(threads_, slices_.count() * pixelParts_, [&](int thread, Range tasks) {
      for (int64_t task = tasks.begin; task < tasks.end; ++task) {
        T* sums = sums_.in(buffers, pixelParts_ == 1 ? thread : task);
        sumPart(buffers, thread, task / pixelParts_, static_cast<int>(task % pixelParts_), order, sums);
        if (pixelParts_ == 1) store(sums, order, task, buffers.output<T>());
      }
    });
    if (pixelParts_ == 1) return;
    parallelFor(threads_, slices_.count(), [&](int, Range slices) {
      for (int64_t slice = slices.begin; slice < slices.end; ++slice) {
        T* sums = sums_.in(buffers, slice * pixelParts_);
        const int64_t count = slices_.channels(slice).size() * shape_.window.taps() * shape_.outputs;
        for (int part = 1; part < pixelParts_; ++part) {
          addRows<T>({sums_.in(buffers, slice * pixelParts_ + part), 0, sums, 0, 1, count});
        }
        store(sums, order, slice, buffers.output<T>());
      }
    });
  }

 private:
  /// [tap, input channel, output channel], or with the output channel first.
  enum class Sums : uint8_t { ByTap, ByOutput, ByOutputSparse };

  /// The patches are copied once more to become the columns, which pays only if they fill the vectors better.
  Sums denseOrder() const {
    const int64_t width = panelFormat<T>().width;
    const int64_t inPatch = slices_.mostChannels() * shape_.window.taps();
    return roundUp(inPatch, width) * (shape_.outputs + 4) < inPatch * roundUp(shape_.outputs, width)
               ? Sums::ByOutput
               : Sums::ByTap;
  }

  void sumPart(const Buffers& buffers, int thread, int64_t slice, int part, Sums order, T* sums) const {
    const Range channels = slices_.channels(slice);
    const Range segments = shareOf(patches_.walk().segments(), pixelParts_, part);
    const MatrixView<T> dy{buffers.input<T>(0) + slices_.group(slice) * shape_.outputs, shape_.allOutputs()};
    patches_.forEachBlock(segments, [&](Range block, Range pixels) {
      patches_.gather(buffers, thread, block, buffers.input<T>(1), channels);
      const MatrixView<T> patches{patches_.matrix(buffers, thread), patches_.stride()};
      Gemm<T> product{.rows = shape_.window.taps() * channels.size(),
                      .columns = shape_.outputs,
                      .depth = pixels.size(),
                      .a = patches.transposed(),
                      .b = dy.from(pixels.begin, 0),
                      .c = sums,
                      .accumulate = block.begin != segments.begin};
      if (order != Sums::ByTap) {
        std::swap(product.rows, product.columns);
        product.a = std::exchange(product.b, patches).transposed();
      }
      product.cStride = product.columns;
      multiplyGradient(product, order == Sums::ByOutputSparse, workspace_.in(buffers, thread));
    });
  }

  void store(const T* sums, Sums order, int64_t slice, T* dw) const {
    const int64_t taps = shape_.window.taps();
    const int64_t channels = slices_.channels(slice).size();
    const int64_t rowSize = shape_.inputs * taps;
    T* to = dw + slices_.group(slice) * shape_.outputs * rowSize + slices_.firstInGroup(slice) * taps;
    if (order != Sums::ByTap) {
      for (int64_t o = 0; o < shape_.outputs; ++o)
        transposeRows<T>({sums + o * taps * channels, channels, to + o * rowSize, taps, taps, channels});
      return;
    }
    // A cache line of output channels at a time.
    for (int64_t o = 0; o < shape_.outputs; o += 16) {
      for (int64_t c = 0; c < channels; ++c) {
        transposeRows<T>({sums + c * shape_.outputs + o, channels * shape_.outputs,
                          to + o * rowSize + c * taps, rowSize, taps,
                          std::min<int64_t>(16, shape_.outputs - o)});
      }
    }
  }

  ConvShape shape_;
  int threads_;
  ScratchLayout scratch_;
  ChannelSlices slices_;
  Patches<T> patches_;
  int pixelParts_;
  ScratchArray<T> workspace_;
  ScratchArray<T> sums_;
};

template <typename T>
KernelPtr makePatchConvOf(const KernelRequest& request, const ConvShape& shape) {
  if (request.op == Op::Conv) return std::make_unique<Forward<T>>(request, shape);
  if (request.op == Op::ConvInputGradient) return std::make_unique<InputGradient<T>>(request, shape);
  return std::make_unique<WeightGradient<T>>(request, shape);
}

}  // namespace

KernelPtr makePatchConv(const KernelRequest& request, const ConvShape& shape) {
  return request.outputs[0].dtype == DType::Float32 ? makePatchConvOf<float>(request, shape)
                                                    : makePatchConvOf<double>(request, shape);
}

}  // namespace lz
