// Integer products and convolutions that read each window where it lies in the staged pixels.
#include <algorithm>
#include <array>

#include "backend/integer/contraction.hpp"

namespace lz {
namespace {

class DirectIntegerConv final : public IntegerContraction {
 public:
  DirectIntegerConv(const KernelRequest& request, const IntegerShape& sizes)
      : IntegerContraction(sizes),
        elementBytes_(kStepBytes / format.productsPerStep),
        // Rows of a tile that lie a multiple of 1 KB apart would compete for the same sets of L1.
        pitch_(shape.allInputs() + (shape.allInputs() * elementBytes_ % 1024 == 0 ? 64 / elementBytes_ : 0)),
        tapsPerRun_(pitch_ == shape.inputs && shape.wide.dilation == 1 ? shape.wide.kernel : 1),
        runCount_(shape.taps() / tapsPerRun_),
        steps_(ceilDivide(tapsPerRun_ * shape.inputs, format.productsPerStep)) {
    // The staged pixels are read from L2 for each panel, and a panel's sums stay in L1.
    constexpr int64_t kStagedBytes = 160 << 10;
    const int64_t pixelBytes = shape.allInputs() * elementBytes_ * shape.high.stride * shape.wide.stride;
    const int64_t panelWeights = runCount_ * steps_ * format.productsPerStep * format.panel;
    const IntegerRegion largest =
        plan(request, {.pixels = std::clamp<int64_t>(kStagedBytes / pixelBytes, 66, 204),
                       .groupColumns = shape.outputs,
                       .panelBytes = totalsBytes() + panelWeights,
                       .variant = tapsPerRun_ == 1 ? 0 : 1});
    // A run's last step may read on, and meets weights of 0 there.
    staged_ = scratch.add<std::byte>(
        largest.images.size() * coveredBy(shape.high, largest.rows.size()) * rowBytesOf(largest) + kStepBytes,
        threads());
    rows_ = scratch.add<int64_t>(largest.pixels(), threads());
    runs_ = scratch.add<int64_t>(runCount_, threads());
    widened_ = scratch.add<int16_t>(panelWeights, threads());
  }

 private:
  static constexpr size_t kWidestIntegerPanel = 32;

  /// Each column's total of weights comes first in a panel, for the input's zero point.
  int64_t totalsBytes() const { return format.panel * static_cast<int64_t>(sizeof(int32_t)); }
  int64_t rowBytesOf(const IntegerRegion& region) const {
    return coveredBy(shape.wide, region.columns.size()) * pitch_ * elementBytes_;
  }

  void packPanel(const int8_t* weights, Range columns, std::byte* packed) const override {
    auto* totals = reinterpret_cast<int32_t*>(packed);
    const int64_t perStep = format.productsPerStep;
    auto* step = reinterpret_cast<int8_t*>(packed + totalsBytes());
    const int64_t columnStride = shape.byInput ? 1 : shape.inputs * shape.taps();
    const int64_t inputStride = shape.byInput ? shape.outputs : shape.taps();
    int64_t place = 0;
    for (int64_t tap = 0; tap < shape.taps(); ++tap) {
      for (int64_t input = 0; input < shape.inputs; ++input) {
        const int8_t* from = weights + columns.begin * columnStride + input * inputStride + tap;
        for (int64_t i = 0; i < columns.size(); ++i) {
          const int8_t weight = from[i * columnStride];
          step[i * perStep + place] = weight;
          totals[i] += weight;
        }
        const bool endsRun = input + 1 == shape.inputs && (tap + 1) % tapsPerRun_ == 0;
        if (++place < perStep && !endsRun) continue;
        place = 0;
        step += format.panel * perStep;
      }
    }
  }

  void stage(const Task& task) const override {
    const IntegerRegion& region = task.region;
    const int64_t height = coveredBy(shape.high, region.rows.size());
    const int64_t width = coveredBy(shape.wide, region.columns.size());
    const int64_t rowBytes = rowBytesOf(region);
    const int64_t pixelBytes = pitch_ * elementBytes_;
    int64_t* row = rows_.in(task.buffers, task.thread);
    for (int64_t image = region.images.begin, at = 0; image < region.images.end;
         ++image, at += height * rowBytes) {
      std::byte* staged = staged_.in(task.buffers, task.thread) + at;
      if (elementBytes_ == 1) {
        stagePixels(task, image, height, width, pitch_, reinterpret_cast<uint8_t*>(staged));
      } else {
        stagePixels(task, image, height, width, pitch_, reinterpret_cast<int16_t*>(staged));
      }
      for (int64_t y = 0; y < region.rows.size(); ++y) {
        for (int64_t x = 0; x < region.columns.size(); ++x)
          *row++ = at + y * shape.high.stride * rowBytes + x * shape.wide.stride * pixelBytes;
      }
    }
    int64_t* run = runs_.in(task.buffers, task.thread);
    for (int64_t y = 0; y < shape.high.kernel; ++y) {
      for (int64_t x = 0; x < shape.wide.kernel; x += tapsPerRun_)
        *run++ = y * shape.high.dilation * rowBytes + x * shape.wide.dilation * pixelBytes;
    }
  }

  void sumPanel(const Task& task, Range columns, const std::byte* packed, int32_t* sums) const override {
    const Buffers& buffers = task.buffers;
    const bool hasZero = elementBytes_ == 1 && task.zero != 0;
    std::array<int32_t, kWidestIntegerPanel> start;  // NOLINT(*-member-init): read only if it is written
    for (int64_t i = 0; hasZero && i < format.panel; ++i)
      start[i] = -task.zero * reinterpret_cast<const int32_t*>(packed)[i];
    const int64_t group = columns.begin / shape.outputs;
    multiplyBytePanel({.left = staged_.in(buffers, task.thread) + group * shape.inputs * elementBytes_,
                       .rows = {rows_.in(buffers, task.thread), static_cast<size_t>(task.region.pixels())},
                       .runs = {runs_.in(buffers, task.thread), static_cast<size_t>(runCount_)},
                       .steps = steps_,
                       .weights = packed + totalsBytes(),
                       .columns = columns.size(),
                       .start = hasZero ? start.data() : nullptr,
                       .sums = sums},
                      widened_.in(buffers, task.thread));
  }

  int64_t elementBytes_;
  /// The elements from one staged pixel to the next.
  int64_t pitch_;
  /// The taps whose pixels lie side by side.
  int64_t tapsPerRun_;
  int64_t runCount_;
  int64_t steps_;
  ScratchArray<std::byte> staged_;
  ScratchArray<int64_t> rows_;
  ScratchArray<int64_t> runs_;
  ScratchArray<int16_t> widened_;
};

}  // namespace

KernelPtr makeDirectIntegerConv(const KernelRequest& request, const IntegerShape& shape) {
  return std::make_unique<DirectIntegerConv>(request, shape);
}

}  // namespace lz
