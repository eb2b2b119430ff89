// Winograd's 3x3 convolution in integers, which gives exactly the sums of the direct one. Transformed pixels
// and weights fit 16 bits. Their sums wrap, which does no harm while the result is known to be small enough.
#include <algorithm>
#include <array>

#include "backend/integer/contraction.hpp"
#include "backend/integer/image_loops.hpp"

namespace lz {
namespace {

constexpr int64_t kMostTiles = 56;

/// The most channels whose sum, of 9 * 255 * 128 each, fits in the 30 or 26 bits that remain.
constexpr int64_t deepestSum(int tile) { return tile == 2 ? 1824 : 112; }

/// Three weights at the points of `lineToPoints`, times 2 or 24 so that they are whole.
std::array<int, 6> weightsAtPoints(int tile, int a, int b, int c) {
  if (tile == 2) return {2 * a, a + b + c, a - b + c, 2 * c};
  return {6 * a, -4 * (a + b + c), -4 * (a - b + c), a + 2 * b + 4 * c, a - 2 * b + 4 * c, 6 * c};
}

class WinogradIntegerConv final : public IntegerContraction {
 public:
  WinogradIntegerConv(const KernelRequest& request, const IntegerShape& sizes, int tile)
      : IntegerContraction(sizes),
        tile_(tile),
        points_(static_cast<int64_t>(tile + 2) * (tile + 2)),
        tilesPerRow_(ceilDivide(shape.wide.output, tile)),
        blockDepth_(roundUp(ceilDivide(shape.inputs, ceilDivide(shape.inputs, deepestSum(tile))), 2)) {
    // The transformed pixels stay in L2, but enough tiles must share each pass over the weights.
    constexpr int64_t kPointBytes = 192 << 10;
    const int64_t tiles =
        std::clamp<int64_t>(kPointBytes / (points_ * shape.inputs * 2), kMostTiles / 2, kMostTiles);
    const IntegerRegion largest = plan(request, {.pixels = tiles * tile * tile,
                                                 .rowMultiple = tile,
                                                 .groupColumns = shape.outputs,
                                                 .panelBytes = points_ * shape.inputs * format.panel * 2,
                                                 .variant = tile});
    const int64_t mostTiles = tilesOf(largest);
    for (int64_t i = 0; i < mostTiles; ++i) rows_.push_back(i * shape.inputs * 2);
    // A cache line more keeps the points from competing for the same sets.
    inputStride_ = mostTiles * shape.inputs + 32;
    sumStride_ = (mostTiles | 1) * format.panel;
    staged_ = scratch.add<int16_t>((roundUp(largest.rows.size(), tile) + 2) * stagedWidth() * shape.inputs,
                                   threads());
    inputPoints_ = scratch.add<int16_t>(points_ * inputStride_, threads());
    sumPoints_ = scratch.add<int32_t>(points_ * sumStride_, threads());
  }

 private:
  int64_t stagedWidth() const { return tilesPerRow_ * tile_ + 2; }
  int64_t tilesOf(const IntegerRegion& region) const {
    return region.images.size() * ceilDivide(region.rows.size(), tile_) * tilesPerRow_;
  }

  /// As [blocks of the depth, points, steps, panel, 2].
  void packPanel(const int8_t* weights, Range columns, std::byte* packed) const override {
    for (int64_t input = 0; input < shape.inputs; ++input) {
      const int64_t within = input % blockDepth_;
      const int64_t block = input - within;
      const int64_t pointStride = std::min(blockDepth_, shape.inputs - block) * format.panel;
      int16_t* step =
          reinterpret_cast<int16_t*>(packed) + (block * points_ + within / 2 * 2) * format.panel + within % 2;
      for (int64_t i = 0; i < columns.size(); ++i) {
        const int8_t* g = weights + ((columns.begin + i) * shape.inputs + input) * 9;
        const auto down = [&](int x) { return weightsAtPoints(tile_, g[x], g[3 + x], g[6 + x]); };
        const std::array half = {down(0), down(1), down(2)};
        int16_t* point = step + 2 * i;
        for (int y = 0; y < tile_ + 2; ++y) {
          const std::array<int, 6> row = weightsAtPoints(tile_, half[0][y], half[1][y], half[2][y]);
          for (int x = 0; x < tile_ + 2; ++x, point += pointStride) *point = static_cast<int16_t>(row[x]);
        }
      }
    }
  }

  void stage(const Task& task) const override {
    int16_t* staged = staged_.in(task.buffers, task.thread);
    int16_t* points = inputPoints_.in(task.buffers, task.thread);
    const int64_t rows = roundUp(task.region.rows.size(), tile_);
    const int64_t rowStride = stagedWidth() * shape.inputs;
    for (int64_t image = task.region.images.begin; image < task.region.images.end; ++image) {
      stagePixels(task, image, rows + 2, stagedWidth(), shape.inputs, staged);
      for (int64_t y = 0; y < rows; y += tile_) {
        for (int64_t x = 0; x < shape.wide.output; x += tile_, points += shape.inputs)
          winogradFromInput(tile_, staged + y * rowStride + x * shape.inputs, rowStride, shape.inputs, points,
                            inputStride_);
      }
    }
  }

  void sumPanel(const Task& task, Range columns, const std::byte* packed, int32_t* sums) const override {
    constexpr std::array<int64_t, 1> kOneRun = {0};
    const int16_t* inputs = inputPoints_.in(task.buffers, task.thread);
    int32_t* points = sumPoints_.in(task.buffers, task.thread);
    for (int64_t block = 0; block < shape.inputs; block += blockDepth_) {
      const int64_t depth = std::min(blockDepth_, shape.inputs - block);
      for (int64_t point = 0; point < points_; ++point, packed += depth * format.panel * 2) {
        multiplyWordPanel({.left = reinterpret_cast<const std::byte*>(inputs + point * inputStride_ + block),
                           .rows = {rows_.data(), static_cast<size_t>(tilesOf(task.region))},
                           .runs = kOneRun,
                           .steps = depth / 2,
                           .weights = packed,
                           .columns = columns.size(),
                           .sums = points + point * sumStride_});
      }
      addTiles(task.region, points, sums, block > 0);
    }
  }

  void addTiles(const IntegerRegion& region, const int32_t* points, int32_t* sums, bool accumulate) const {
    const int64_t height = region.rows.size();
    const int64_t rowStride = shape.wide.output * format.panel;
    for (int64_t image = 0; image < region.images.size(); ++image, sums += height * rowStride) {
      for (int64_t y = 0; y < height; y += tile_) {
        for (int64_t x = 0; x < shape.wide.output; x += tile_, points += format.panel) {
          winogradToOutput(tile_, {points, sumStride_, sums + y * rowStride + x * format.panel, rowStride,
                                   height - y, shape.wide.output - x, accumulate});
        }
      }
    }
  }

  int tile_;
  int64_t points_;
  int64_t tilesPerRow_;
  int64_t blockDepth_;
  int64_t inputStride_ = 0;
  int64_t sumStride_ = 0;
  /// Where each tile's channels lie at a point, in bytes.
  Ints rows_;
  ScratchArray<int16_t> staged_;
  ScratchArray<int16_t> inputPoints_;
  ScratchArray<int32_t> sumPoints_;
};

/// In multiplications of 16 bits.
int64_t integerWinogradCost(const IntegerShape& shape, int tile) {
  // Fetching a weight costs as much as using it for this many tiles.
  constexpr int64_t kFetch = 12;
  const int64_t tiles =
      shape.images * ceilDivide(shape.high.output, tile) * ceilDivide(shape.wide.output, tile);
  const int64_t transforms =
      6 * shape.inputs + 12 * shape.outputs * ceilDivide(shape.inputs, deepestSum(tile));
  return ((tiles + kFetch * ceilDivide(tiles, kMostTiles)) * shape.inputs * shape.outputs +
          tiles * transforms) *
         (tile + 2) * (tile + 2);
}

}  // namespace

KernelPtr makeWinogradIntegerConv(const KernelRequest& request, const IntegerShape& shape) {
  // A region is at least a whole row of tiles.
  constexpr int64_t kWidestImage = 320;
  const auto fits = [](const WindowAxis& axis) {
    return axis.kernel == 3 && axis.stride == 1 && axis.dilation == 1;
  };
  if (shape.groups != 1 || !fits(shape.high) || !fits(shape.wide) || shape.inputs % kWinogradChannels != 0 ||
      shape.wide.output > kWidestImage) {
    return nullptr;
  }
  const int tile = integerWinogradCost(shape, 4) < integerWinogradCost(shape, 2) ? 4 : 2;
  const int64_t direct = shape.images * shape.high.output * shape.wide.output * 9 * shape.inputs *
                         shape.outputs * 2 / integerFormat().productsPerStep;
  if (integerWinogradCost(shape, tile) >= direct) return nullptr;
  return std::make_unique<WinogradIntegerConv>(request, shape, tile);
}

}  // namespace lz
