// Integer depthwise convolutions, a panel of channels and two taps at a time.
#include <algorithm>
#include <numeric>

#include "backend/integer/contraction.hpp"
#include "backend/integer/image_loops.hpp"
#include "core/ops/quantized.hpp"

namespace lz {
namespace {

class DepthwiseIntegerConv final : public IntegerContraction {
 public:
  DepthwiseIntegerConv(const KernelRequest& request, const IntegerShape& sizes)
      : IntegerContraction(sizes),
        pairsPerRow_(ceilDivide(shape.wide.kernel, 2)),
        pairCount_(shape.high.kernel * pairsPerRow_),
        step_(std::gcd(shape.wide.stride, 2 * shape.wide.dilation)) {
    // Neighbouring regions stage some rows twice, so they are rather larger than L1.
    const IntegerRegion largest = plan(request, {.pixels = std::max<int64_t>(448 / shape.high.stride, 1),
                                                 .joinsImages = false,
                                                 .groupColumns = shape.groups,
                                                 .panelBytes = (1 + pairCount_) * format.panel * kStepBytes,
                                                 .variant = -1});
    pairs_ = scratch.add<int32_t>(
        coveredBy(shape.high, largest.rows.size()) * widthOf(largest) * format.panel, threads());
    pixels_ = scratch.add<int64_t>(largest.pixels(), threads());
    taps_ = scratch.add<int64_t>(pairCount_, threads());
  }

 private:
  /// The pairs in a staged row.
  int64_t widthOf(const IntegerRegion& region) const {
    return ((region.columns.size() - 1) * shape.wide.stride + (pairsPerRow_ - 1) * 2 * shape.wide.dilation) /
               step_ +
           1;
  }

  void packPanel(const int8_t* weights, Range columns, std::byte* packed) const override {
    auto* totals = reinterpret_cast<int32_t*>(packed);
    auto* pairs = reinterpret_cast<int16_t*>(totals + format.panel);
    for (int64_t i = 0; i < columns.size(); ++i) {
      for (int64_t tap = 0; tap < shape.taps(); ++tap) {
        const int64_t x = tap % shape.wide.kernel;
        const int64_t pair = tap / shape.wide.kernel * pairsPerRow_ + x / 2;
        const int16_t weight =
            weights[(columns.begin + i) * shape.taps() + tap];  // NOLINT(*-signed-char-misuse)
        pairs[(pair * format.panel + i) * 2 + x % 2] = weight;
        totals[i] += weight;
      }
    }
  }

  void stage(const Task& task) const override {
    const int64_t rowStride = widthOf(task.region) * format.panel;
    const int64_t pixelStride = shape.wide.stride / step_ * format.panel;
    int64_t* pixel = pixels_.in(task.buffers, task.thread);
    for (int64_t y = 0; y < task.region.rows.size(); ++y) {
      for (int64_t x = 0; x < task.region.columns.size(); ++x)
        *pixel++ = y * shape.high.stride * rowStride + x * pixelStride;
    }
    int64_t* tap = taps_.in(task.buffers, task.thread);
    for (int64_t y = 0; y < shape.high.kernel; ++y) {
      for (int64_t x = 0; x < pairsPerRow_; ++x)
        *tap++ = y * shape.high.dilation * rowStride + x * 2 * shape.wide.dilation / step_ * format.panel;
    }
  }

  void sumPanel(const Task& task, Range columns, const std::byte* packed, int32_t* sums) const override {
    const auto& [buffers, thread, region, zero] = task;
    const int64_t rowBytes = shape.wide.input * shape.groups;
    PairedRow row{.width = shape.wide.input,
                  .pixelStride = shape.groups,
                  .first = region.columns.begin * shape.wide.stride - shape.wide.before,
                  .step = step_,
                  .gap = shape.wide.dilation,
                  .count = widthOf(region),
                  .padding = static_cast<uint8_t>(zero)};
    int32_t* pairs = pairs_.in(buffers, thread);
    const int64_t top = region.rows.begin * shape.high.stride - shape.high.before;
    for (int64_t y = top; y < top + coveredBy(shape.high, region.rows.size()); ++y) {
      const int64_t offset = (region.images.begin * shape.high.input + y) * rowBytes + columns.begin;
      row.pixels =
          y < 0 || y >= shape.high.input ? nullptr : buffers.input<uint8_t>(IntegerOperands::kInput) + offset;
      row.readable = shape.images * shape.high.input * rowBytes - offset;
      pairPixels(row, pairs + (y - top) * row.count * format.panel);
    }
    sumDepthwise({.pairs = pairs,
                  .pixels = {pixels_.in(buffers, thread), static_cast<size_t>(region.pixels())},
                  .taps = {taps_.in(buffers, thread), static_cast<size_t>(pairCount_)},
                  .weights = reinterpret_cast<const int32_t*>(packed),
                  .zero = zero,
                  .sums = sums});
  }

  int64_t pairsPerRow_;
  int64_t pairCount_;
  /// How far apart the pixels lie at which a pair of taps can start.
  int64_t step_;
  ScratchArray<int32_t> pairs_;
  ScratchArray<int64_t> pixels_;
  ScratchArray<int64_t> taps_;
};

}  // namespace

KernelPtr makeDepthwiseIntegerConv(const KernelRequest& request, const IntegerShape& shape) {
  return std::make_unique<DepthwiseIntegerConv>(request, shape);
}

}  // namespace lz
