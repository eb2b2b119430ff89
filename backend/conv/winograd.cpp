// Winograd's convolution for 3x3 kernels of stride 1, in all three directions. Tiles of pixels and the
// weights are transformed into points, and each point is one matrix product over the channels.
//
// The larger side is transformed a cache-sized piece at a time and never stored whole: the tiles in the early
// layers of a network ("by tiles"), the weights in the late ones ("by panels").
#include "backend/conv/conv.hpp"
#include "backend/conv/winograd_transform.hpp"
#include "backend/gemm/gemm.hpp"
#include "backend/gemm/strided.hpp"
#include "backend/parallel_tasks.hpp"
#include "backend/team.hpp"

namespace lz {
namespace {

constexpr int kTaps = 9;
// The channels whose weights are transformed at once: three cache lines, and eight tiles of a product.
constexpr int64_t kChunk = 48;

// One matrix for each point.
struct Points {
  float* data = nullptr;
  int64_t pointStride = 0;
  int64_t rowStride = 0;

  float* at(int64_t point, int64_t row = 0) const { return data + point * pointStride + row * rowStride; }
};

struct Image {
  int64_t height = 0;
  int64_t width = 0;
  int64_t channels = 0;
  /// The padding before the first tile.
  int64_t top = 0;
  int64_t left = 0;
};

// The tiles of a convolution from `source` to `target`. The input's gradient is one too, with the weights
// flipped.
class Tiling {
 public:
  Tiling(const ConvShape& shape, bool backward, int tile) : tile_(tile), backward_(backward) {
    const WindowAxis& high = shape.window.axes[1];
    const WindowAxis& wide = shape.window.axes[2];
    source = {high.input, wide.input, shape.inputs, high.before, wide.before};
    target = {high.output, wide.output, shape.outputs};
    if (backward) {
      source = {high.output, wide.output, shape.outputs, 2 - high.before, 2 - wide.before};
      target = {high.input, wide.input, shape.inputs};
    }
    down_ = ceilDivide(target.height, tile);
    across = ceilDivide(target.width, tile);
    count = shape.window.images * down_ * across;
    points = int64_t{tile + 2} * (tile + 2);
    zeros_.resize(std::max(shape.inputs, shape.outputs));
  }

  int tile() const { return tile_; }
  /// The first target pixel of a row of tiles, counted over all images.
  int64_t firstPixel(int64_t row) const {
    return (row / down_ * target.height + row % down_ * tile_) * target.width;
  }

  /// Row `i` of `to` gets tile `tiles.begin + i` of the source or, for `FromOutput`, of the target.
  void load(WinogradStep step, const float* pixels, Range tiles, Range channels, const Points& to) const {
    const bool input = step == WinogradStep::FromInput;
    const WinogradTransform transform = winogradTransform(step, tile_);
    WinogradSquares squares;
    for (int64_t t = tiles.begin; t < tiles.end; ++t) {
      locate(input ? source : target, input ? tile_ + 2 : tile_, t, pixels + channels.begin, zeros_.data(),
             squares.from.data());
      for (int point = 0; point < points; ++point) squares.to[point] = to.at(point, t - tiles.begin);
      transform(squares, channels.size());
    }
  }

  /// The reverse, into the target. `discard` takes what falls outside it.
  void store(const Points& from, Range tiles, Range channels, float* pixels, float* discard) const {
    const WinogradTransform transform = winogradTransform(WinogradStep::ToOutput, tile_);
    WinogradSquares squares;
    for (int64_t t = tiles.begin; t < tiles.end; ++t) {
      locate(target, tile_, t, pixels + channels.begin, discard, squares.to.data());
      for (int point = 0; point < points; ++point) squares.from[point] = from.at(point, t - tiles.begin);
      transform(squares, channels.size());
    }
  }

  /// Each matrix of `to` gets the weights between up to `kChunk` source channels and a panel's target
  /// channels.
  void loadWeights(const float* weights, Range rows, Range columns, float* to, int64_t pointStride) const {
    const int64_t rowStep = backward_ ? target.channels * kTaps : kTaps;
    const int64_t columnStep = backward_ ? kTaps : source.channels * kTaps;
    const int64_t tapStride = inOddLines(rows.size() * columns.size());
    alignas(64) float byTap[kTaps * inOddLines(kChunk * kWidestPanel)];
    for (int64_t row = 0; row < rows.size(); ++row) {
      transposeRows<float>({weights + (rows.begin + row) * rowStep + columns.begin * columnStep, columnStep,
                            byTap + row * columns.size(), tapStride, columns.size(), kTaps});
    }
    WinogradSquares squares;
    for (int tap = 0; tap < kTaps; ++tap)
      squares.from[tap] = byTap + (backward_ ? kTaps - 1 - tap : tap) * tapStride;
    for (int point = 0; point < points; ++point) squares.to[point] = to + point * pointStride;
    winogradTransform(WinogradStep::FromWeights, tile_)(squares, rows.size() * columns.size());
  }

  /// The reverse, for the weights' gradient. The matrices are dense, and no larger than a chunk of a panel.
  void storeWeights(const float* from, int64_t pointStride, Range rows, Range columns, float* weights) const {
    const int64_t tapStride = inOddLines(rows.size() * columns.size());
    alignas(64) float byTap[kTaps * inOddLines(kChunk * kWidestPanel)];
    WinogradSquares squares;
    for (int point = 0; point < points; ++point) squares.from[point] = from + point * pointStride;
    for (int tap = 0; tap < kTaps; ++tap) squares.to[tap] = byTap + tap * tapStride;
    winogradTransform(WinogradStep::ToWeights, tile_)(squares, rows.size() * columns.size());
    for (int64_t row = 0; row < rows.size(); ++row) {
      transposeRows<float>({byTap + row * columns.size(), tapStride,
                            weights + (columns.begin * source.channels + rows.begin + row) * kTaps,
                            source.channels * kTaps, kTaps, columns.size()});
    }
  }

  int64_t chunks() const { return ceilDivide(source.channels, kChunk); }
  Range chunk(int64_t index) const {
    return {index * kChunk, std::min(source.channels, (index + 1) * kChunk)};
  }
  int64_t panels() const { return ceilDivide(target.channels, panelWidth); }
  Range panel(int64_t index) const {
    return {index * panelWidth, std::min(target.channels, (index + 1) * panelWidth)};
  }

  Image source;
  Image target;
  int64_t across;
  int64_t count;
  int64_t points;
  int64_t panelWidth = panelFormat<float>().width;

 private:
  template <typename Pointer>
  void locate(const Image& image, int size, int64_t index, Pointer pixels, Pointer outside,
              Pointer* square) const {
    const int64_t row = index / across;
    const int64_t top = row % down_ * tile_ - image.top;
    const int64_t left = index % across * tile_ - image.left;
    const int64_t origin = row / down_ * image.height;
    for (int64_t y = top; y < top + size; ++y) {
      for (int64_t x = left; x < left + size; ++x) {
        const bool inside = y >= 0 && y < image.height && x >= 0 && x < image.width;
        *square++ = inside ? pixels + ((origin + y) * image.width + x) * image.channels : outside;
      }
    }
  }

  int tile_;
  bool backward_;
  int64_t down_;
  std::vector<float> zeros_;
};

class ConvByTiles final : public ArrangingKernel<float> {
 public:
  ConvByTiles(const KernelRequest& request, Tiling tiling, int threads)
      : tiling_(std::move(tiling)),
        threads_(threads),
        // Where the weights outweigh the tiles, each thread reads a part of them, and transforms all tiles.
        byColumns_(2 * tiling_.count <= tiling_.target.channels && tiling_.panels() >= threads),
        // Rows of a multiple of the cache's ways would compete for its sets.
        rowStride_(std::max(tiling_.source.channels, tiling_.target.channels) + (byColumns_ ? 16 : 0)),
        // Fills part of L2, but has enough rows to repay fetching the weights.
        blockTiles_(byColumns_ ? tiling_.count
                               : 6 * std::clamp<int64_t>(10000 / (tiling_.points * rowStride_), 5, 16)),
        weightStride_(inOddLines(tiling_.source.channels * tiling_.target.channels)),
        points_(scratch.add<float>((tiling_.points + 1) * inOddLines(blockTiles_ * rowStride_), threads)),
        workspace_(scratch.add<float>(gemmWorkspace(0, rowStride_) + rowStride_, threads)) {
    planWeights(request, tiling_.points * weightStride_, tiling_.panels() * tiling_.chunks(),
                {tiling_.panelWidth, tiling_.tile()});
  }

  void runBlocks(const Buffers& buffers, BlockDone done) const override {
    const float* weights = arrangedWeights(buffers);
    const Range allRows{0, tiling_.count / tiling_.across};
    const bool inPieces = done.anyThread && !byColumns_ && tiling_.count >= 10 * blockTiles_ * threads_;
    parallelPieces(
        threads_, byColumns_ ? tiling_.panels() : allRows.end, inPieces, [&](int thread, int, Range share) {
          const Range rows = byColumns_ ? allRows : share;
          const Range panels = byColumns_ ? share : Range{0, tiling_.panels()};
          const Range columns{tiling_.panel(panels.begin).begin, tiling_.panel(panels.end - 1).end};
          const float* own = weights + columns.begin * tiling_.source.channels;
          // Each point's product overwrites the matrix of the point before it.
          const Points products{points_.in(buffers, thread), inOddLines(blockTiles_ * rowStride_),
                                rowStride_};
          const Points sources{products.at(1), products.pointStride, rowStride_};
          float* workspace = workspace_.in(buffers, thread);
          const int64_t end = rows.end * tiling_.across;
          for (int64_t first = rows.begin * tiling_.across; first < end; first += blockTiles_) {
            const Range tiles{first, std::min(end, first + blockTiles_)};
            tiling_.load(WinogradStep::FromInput, buffers.input<float>(0), tiles,
                         {0, tiling_.source.channels}, sources);
            for (int64_t point = 0; point < tiling_.points; ++point) {
              gemm(Gemm<float>{.rows = tiles.size(),
                               .columns = columns.size(),
                               .depth = tiling_.source.channels,
                               .a = {sources.at(point), rowStride_},
                               .packedB = own + point * weightStride_,
                               .c = products.at(point),
                               .cStride = rowStride_,
                               .next = own + (point + 1) % tiling_.points * weightStride_,
                               .nextCount = columns.size() * tiling_.source.channels},
                   workspace);
            }
            tiling_.store(products, tiles, columns, buffers.output<float>(), workspace);
            const Range pixels{tiling_.firstPixel(tiles.begin / tiling_.across),
                               tiling_.firstPixel(tiles.end / tiling_.across)};
            if (pixels.size() > 0) done(thread, {pixels.begin, pixels.size(), columns.begin, columns.size()});
          }
        });
  }

 private:
  void arrange(const float* plain, float* arranged, int64_t piece) const override {
    const Range rows = tiling_.chunk(piece % tiling_.chunks());
    const Range columns = tiling_.panel(piece / tiling_.chunks());
    float* to = arranged + columns.begin * tiling_.source.channels + rows.begin * columns.size();
    tiling_.loadWeights(plain, rows, columns, to, weightStride_);
  }

  Tiling tiling_;
  int threads_;
  bool byColumns_;
  int64_t rowStride_;
  int64_t blockTiles_;
  int64_t weightStride_;
  ScratchArray<float> points_;
  ScratchArray<float> workspace_;
};

class WeightGradientByTiles final : public Kernel {
 public:
  WeightGradientByTiles(Tiling tiling, int threads)
      : tiling_(std::move(tiling)),
        threads_(static_cast<int>(std::min<int64_t>(threads, tiling_.count))),
        inputs_(tiling_.source.channels),
        outputs_(tiling_.target.channels),
        // Sums that do not fit in L2 take a deeper product to repay loading and storing them.
        blockTiles_(std::min(ceilDivide(tiling_.count, threads_),
                             std::clamp<int64_t>(std::min(inputs_, outputs_), 64, 256))),
        sumStride_(inOddLines(inputs_ * outputs_)),
        sources_(
            scratch_.add<float>(tiling_.points * inOddLines(blockTiles_ * inOddLines(inputs_)), threads_)),
        gradients_(scratch_.add<float>(tiling_.points * inOddLines(blockTiles_ * outputs_), threads_)),
        sums_(scratch_.add<float>(tiling_.points * sumStride_, threads_)),
        totals_(scratch_.add<float>(tiling_.points * kTotalStride, threads_)),
        workspace_(scratch_.add<float>(gemmWorkspace(outputs_, blockTiles_), threads_)) {}

  size_t scratchBytes() const override { return scratch_.bytes(); }

  void run(const Buffers& buffers) const override {
    parallelFor(threads_, tiling_.count, [&](int thread, Range share) { sumTiles(buffers, thread, share); });
    parallelFor(threads_, tiling_.panels() * tiling_.chunks(), [&](int thread, Range pieces) {
      float* totals = totals_.in(buffers, thread);
      for (int64_t piece = pieces.begin; piece < pieces.end; ++piece) {
        const Range rows = tiling_.chunk(piece % tiling_.chunks());
        const Range columns = tiling_.panel(piece / tiling_.chunks());
        for (int64_t point = 0; point < tiling_.points; ++point) {
          for (int part = 0; part < threads_; ++part) {
            const float* sums =
                sums_.in(buffers, part) + point * sumStride_ + rows.begin * outputs_ + columns.begin;
            (part == 0 ? copyRows<float> : addRows<float>)({sums, outputs_, totals + point * kTotalStride,
                                                            columns.size(), rows.size(), columns.size()});
          }
        }
        tiling_.storeWeights(totals, kTotalStride, rows, columns, buffers.output<float>());
      }
    });
  }

 private:
  static constexpr int64_t kTotalStride = inOddLines(kChunk * kWidestPanel);

  void sumTiles(const Buffers& buffers, int thread, Range share) const {
    const Points sources{sources_.in(buffers, thread), inOddLines(blockTiles_ * inOddLines(inputs_)),
                         inOddLines(inputs_)};
    const Points gradients{gradients_.in(buffers, thread), inOddLines(blockTiles_ * outputs_), outputs_};
    const int64_t step = ceilDivide(share.size(), ceilDivide(share.size(), blockTiles_));
    for (int64_t first = share.begin; first < share.end; first += step) {
      const Range tiles{first, std::min(share.end, first + step)};
      tiling_.load(WinogradStep::FromInput, buffers.input<float>(1), tiles, {0, inputs_}, sources);
      tiling_.load(WinogradStep::FromOutput, buffers.input<float>(0), tiles, {0, outputs_}, gradients);
      for (int64_t point = 0; point < tiling_.points; ++point) {
        gemm(Gemm<float>{.rows = inputs_,
                         .columns = outputs_,
                         .depth = tiles.size(),
                         .a = {sources.at(point), 1, sources.rowStride},
                         .b = {gradients.at(point), outputs_},
                         .c = sums_.in(buffers, thread) + point * sumStride_,
                         .cStride = outputs_,
                         .accumulate = first != share.begin},
             workspace_.in(buffers, thread));
      }
    }
  }

  Tiling tiling_;
  int threads_;
  int64_t inputs_;
  int64_t outputs_;
  int64_t blockTiles_;
  int64_t sumStride_;
  ScratchLayout scratch_;
  ScratchArray<float> sources_;
  ScratchArray<float> gradients_;
  ScratchArray<float> sums_;
  ScratchArray<float> totals_;
  ScratchArray<float> workspace_;
};

// Transforms all tiles of the source first. Then each thread takes panels of the target's channels.
class PanelWork {
 public:
  PanelWork(Tiling tiling, int threads)
      : tiling_(std::move(tiling)),
        threads_(threads),
        sourceStride_(inOddLines(tiling_.count * kChunk)),
        targetStride_(inOddLines(tiling_.count * tiling_.panelWidth)),
        weightStride_(inOddLines(kChunk * tiling_.panelWidth)),
        sources_(scratch_.add<float>(tiling_.points * sourceStride_, tiling_.chunks())),
        targets_(scratch_.add<float>(tiling_.points * targetStride_, threads)),
        weights_(scratch_.add<float>(tiling_.points * weightStride_, threads)),
        workspace_(scratch_.add<float>(gemmWorkspace(0, std::max(kChunk, tiling_.count)), threads)) {}

  size_t scratchBytes() const { return scratch_.bytes(); }

  void convolve(const Buffers& buffers, BlockDone done) const {
    loadSources(buffers, buffers.input<float>(0));
    parallelPieces(threads_, tiling_.panels(), done.anyThread, [&](int thread, int, Range panels) {
      float* weights = weights_.in(buffers, thread);
      float* workspace = workspace_.in(buffers, thread);
      for (int64_t panel = panels.begin; panel < panels.end; ++panel) {
        const Range columns = tiling_.panel(panel);
        const Points products{targets_.in(buffers, thread), targetStride_, columns.size()};
        for (int64_t chunk = 0; chunk < tiling_.chunks(); ++chunk) {
          tiling_.loadWeights(buffers.input<float>(1), tiling_.chunk(chunk), columns, weights, weightStride_);
          for (int64_t point = 0; point < tiling_.points; ++point) {
            gemm(Gemm<float>{.rows = tiling_.count,
                             .columns = columns.size(),
                             .depth = tiling_.chunk(chunk).size(),
                             .a = {sources(buffers, chunk).at(point), kChunk},
                             .packedB = weights + point * weightStride_,
                             .c = products.at(point),
                             .cStride = columns.size(),
                             .accumulate = chunk > 0,
                             .next = sources(buffers, chunk).at(point + 1),
                             .nextCount = sourceStride_},
                 workspace);
          }
        }
        tiling_.store(products, {0, tiling_.count}, columns, buffers.output<float>(), workspace);
      }
      const int64_t first = tiling_.panel(panels.begin).begin;
      done(thread, {0, tiling_.firstPixel(tiling_.count / tiling_.across), first,
                    tiling_.panel(panels.end - 1).end - first});
    });
  }

  void findWeightGradient(const Buffers& buffers) const {
    loadSources(buffers, buffers.input<float>(1));
    parallelPieces(threads_, tiling_.panels(), true, [&](int thread, int, Range panels) {
      float* sums = weights_.in(buffers, thread);
      for (int64_t panel = panels.begin; panel < panels.end; ++panel) {
        const Range columns = tiling_.panel(panel);
        const Points gradients{targets_.in(buffers, thread), targetStride_, columns.size()};
        tiling_.load(WinogradStep::FromOutput, buffers.input<float>(0), {0, tiling_.count}, columns,
                     gradients);
        for (int64_t chunk = 0; chunk < tiling_.chunks(); ++chunk) {
          for (int64_t point = 0; point < tiling_.points; ++point) {
            gemm(Gemm<float>{.rows = tiling_.chunk(chunk).size(),
                             .columns = columns.size(),
                             .depth = tiling_.count,
                             .a = {sources(buffers, chunk).at(point), 1, kChunk},
                             .packedB = gradients.at(point),
                             .c = sums + point * weightStride_,
                             .cStride = columns.size(),
                             .next = sources(buffers, chunk).at(point + 1),
                             .nextCount = sourceStride_},
                 workspace_.in(buffers, thread));
          }
          tiling_.storeWeights(sums, weightStride_, tiling_.chunk(chunk), columns, buffers.output<float>());
        }
      }
    });
  }

 private:
  Points sources(const Buffers& buffers, int64_t chunk) const {
    return {sources_.in(buffers, chunk), sourceStride_, kChunk};
  }

  void loadSources(const Buffers& buffers, const float* pixels) const {
    parallelFor(threads_, tiling_.count, [&](int, Range tiles) {
      for (int64_t chunk = 0; chunk < tiling_.chunks(); ++chunk) {
        const Points to{sources(buffers, chunk).at(0, tiles.begin), sourceStride_, kChunk};
        tiling_.load(WinogradStep::FromInput, pixels, tiles, tiling_.chunk(chunk), to);
      }
    });
  }

  Tiling tiling_;
  int threads_;
  int64_t sourceStride_;
  int64_t targetStride_;
  int64_t weightStride_;
  ScratchLayout scratch_;
  ScratchArray<float> sources_;
  ScratchArray<float> targets_;
  ScratchArray<float> weights_;
  ScratchArray<float> workspace_;
};

class ConvByPanels final : public BlockKernel {
 public:
  ConvByPanels(Tiling tiling, int threads) : work_(std::move(tiling), threads) {}
  size_t scratchBytes() const override { return work_.scratchBytes(); }
  void runBlocks(const Buffers& buffers, BlockDone done) const override { work_.convolve(buffers, done); }

 private:
  PanelWork work_;
};

class WeightGradientByPanels final : public Kernel {
 public:
  WeightGradientByPanels(Tiling tiling, int threads) : work_(std::move(tiling), threads) {}
  size_t scratchBytes() const override { return work_.scratchBytes(); }
  void run(const Buffers& buffers) const override { work_.findWeightGradient(buffers); }

 private:
  PanelWork work_;
};

bool applies(const ConvShape& shape) {
  const auto fits = [](const WindowAxis& axis) {
    return axis.kernel == 3 && axis.stride == 1 && axis.dilation == 1;
  };
  // Whole vectors on every CPU.
  return shape.window.rank == 2 && fits(shape.window.axes[1]) && fits(shape.window.axes[2]) &&
         shape.groups == 1 && shape.inputs % 16 == 0 && shape.outputs % 16 == 0;
}

// Costs are in multiply-adds of a plain convolution.
constexpr double kTransformWeight = 12;

/// Stable weights are kept transformed, unless that makes them four times as large for a few tiles.
bool keepsWeights(const Tiling& tiling) {
  return tiling.tile() == 2 || 4 * tiling.count > tiling.target.channels;
}

double costOf(const Tiling& tiling) {
  constexpr double kTransformPixel = 12;

  const auto tiles = static_cast<double>(tiling.count);
  const auto channels = static_cast<double>(tiling.source.channels + tiling.target.channels);
  const auto weights = static_cast<double>(tiling.source.channels * tiling.target.channels);
  return static_cast<double>(tiling.points) *
         (1.1 * tiles * weights + kTransformPixel * tiles * channels + kTransformWeight * weights);
}

}  // namespace

KernelPtr makeWinogradConv(const KernelRequest& request, const ConvShape& shape) {
  if (!applies(shape)) return nullptr;
  const Tiling small(shape, request.op == Op::ConvInputGradient, 2);
  const Tiling large(shape, request.op == Op::ConvInputGradient, 4);
  const double unkept =
      request.stable[1] && !keepsWeights(large)
          ? kTransformWeight * static_cast<double>(large.points * shape.inputs * shape.outputs)
          : 0;
  const Tiling& tiling = costOf(small) < costOf(large) + unkept ? small : large;
  // A stable weight is not transformed again, but fetching it costs about as much, and a plain one is fetched
  // too.
  const double fetching =
      request.stable[1] ? kTransformWeight * static_cast<double>(request.inputs[1].count()) : 0;
  if (costOf(tiling) >= shape.products() + fetching) return nullptr;
  const int threads = threadsForProducts(costOf(tiling) / 2, request.threads);
  const bool byPanels = request.stable[1]
                            ? !keepsWeights(tiling)
                            : 2 * tiling.count <= tiling.target.channels && tiling.panels() >= threads;
  if (request.op == Op::ConvWeightGradient) {
    if (byPanels) return std::make_unique<WeightGradientByPanels>(tiling, threads);
    return std::make_unique<WeightGradientByTiles>(tiling, threads);
  }
  if (byPanels) return std::make_unique<ConvByPanels>(tiling, threads);
  return std::make_unique<ConvByTiles>(request, tiling, threads);
}

}  // namespace lz
