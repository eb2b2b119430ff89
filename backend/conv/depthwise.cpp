// Depthwise convolutions in all three directions: cuts the rows into groups of pixels, and the taps into
// slides.
#include <algorithm>

#include "backend/conv/conv.hpp"
#include "backend/conv/depthwise_rows.hpp"
#include "backend/gemm/strided.hpp"

namespace lz {
namespace {

using Direction = WindowWalk::Direction;

// What is handed to an epilogue at once.
constexpr int64_t kBlockElements = 8192;

/// Joins the taps whose sources lie as far apart as those of neighbouring targets, which is `step`.
std::vector<Slide> slidesOf(std::vector<Tap> taps, int64_t step) {
  const auto count = static_cast<int>(taps.size());
  if (count == 0) return {Slide()};  // one without sources, which writes zeros
  if (step == 2 && (count == 3 || count == 5) && taps[1].source == taps[0].source + 1)
    return {{taps[0].source, 0, 1, 1, count, 2}};
  const auto phase = [&](const Tap& tap) { return std::pair((tap.source % step + step) % step, tap.source); };
  std::ranges::sort(taps, {}, phase);
  std::vector<Slide> slides;
  for (const Tap& tap : taps) {
    if (slides.empty() || slides.back().length == kLongestSlide ||
        tap.source != slides.back().source + slides.back().length * step) {
      slides.push_back({tap.source, tap.index, 0, step});
    } else if (Slide& slide = slides.back(); ++slide.length == 2) {
      slide.tapStep = tap.index - slide.tap;
    }
  }
  return slides;
}

/// The targets are cut into consecutive segments of a row. Backward, those that are a stride apart have the
/// same taps, so a segment has one group for each phase of the stride.
class GroupWalk {
 public:
  GroupWalk(const KernelRequest& request, const ConvShape& shape, ScratchLayout& scratch)
      : threads(threadsFor(static_cast<int64_t>(shape.products()), request.threads)),
        window_(shape.window),
        channels_(shape.groups),
        isForward_(request.op != Op::ConvInputGradient),
        width_(targetsOf(2)),
        targetStep_(isForward_ ? 1 : std::min(window_.axes[2].stride, width_)),
        sourceStep_(isForward_ ? window_.axes[2].stride : 1),
        segmentsPerRow_(ceilDivide(width_, kDepthwiseGroup * targetStep_)),
        rows_(scratch.add<Tap>(window_.axes[0].kernel * window_.axes[1].kernel, threads)),
        slides_(scratch.add<Slide>(window_.axes[2].kernel, threads)) {
    for (int axis = 0; axis < 2; ++axis) {
      outer_[axis].resize(targetsOf(axis));
      for (int64_t target = 0; target < targetsOf(axis); ++target)
        findTaps(window_.axes[axis], isForward_ ? Direction::Forward : Direction::Backward, target,
                 outer_[axis][target]);
    }
    const WindowAxis& axis = window_.axes[2];
    for (int64_t phase = 0; phase < targetStep_; ++phase) {
      std::vector<Tap> taps;
      for (int64_t k = 0; k < axis.kernel; ++k) {
        const int64_t offset = k * axis.dilation - axis.before;
        if (isForward_ || (phase - offset) % axis.stride == 0)
          taps.push_back({k, isForward_ ? offset : (phase - offset) / axis.stride});
      }
      phases_.push_back(slidesOf(std::move(taps), sourceStep_));
    }
  }

  int64_t segments() const { return window_.images * targetsOf(0) * targetsOf(1) * segmentsPerRow_; }
  int64_t segmentsPerBlock() const {
    return std::max<int64_t>(1, kBlockElements * segmentsPerRow_ / (width_ * channels_));
  }
  int64_t firstPixel(int64_t segment) const {
    return segment / segmentsPerRow_ * width_ + segment % segmentsPerRow_ * kDepthwiseGroup * targetStep_;
  }
  size_t footprintBytes() const {
    return (targetsOf(0) + targetsOf(1)) * (4 + window_.axes[1].kernel) * sizeof(Tap);
  }

  /// Calls `visit(group, target)` with the position of each group's first target.
  template <typename Visit>
  void forEachGroup(const Buffers& buffers, int thread, Range segments, const float* source,
                    const float* target, const Visit& visit) const {
    const int64_t span = kDepthwiseGroup * channels_;

    DepthwiseGroup group{.channels = channels_, .targetStep = targetStep_ * channels_};
    int64_t row = segments.begin / segmentsPerRow_;
    int64_t inRow = segments.begin % segmentsPerRow_;
    for (int64_t segment = segments.begin; segment < segments.end; ++segment, ++inRow) {
      if (inRow == segmentsPerRow_) {
        ++row;
        inRow = 0;
      }
      if (inRow == 0 || segment == segments.begin) group.rows = rowsOf(row, rows_.in(buffers, thread));
      const int64_t first = inRow * kDepthwiseGroup * targetStep_;
      const int64_t firstSource = inRow * kDepthwiseGroup * sourceStep_;
      for (int64_t phase = 0; phase < std::min(targetStep_, width_ - first); ++phase) {
        const int64_t left = width_ - first - phase;
        group.targets =
            left >= kDepthwiseGroup * targetStep_ ? kDepthwiseGroup : ceilDivide(left, targetStep_);
        group.slides = slidesAt(phase, firstSource, group.targets, slides_.in(buffers, thread));
        const int64_t position = (row * width_ + first) * channels_;
        group.nextCount = 0;
        const auto fetch = [&](const float* next) { group.next[group.nextCount++] = next; };
        fetch(target + position + (targetStep_ + phase) * span);
        // Of a window's rows, the last is new.
        for (int64_t i = 0; phase == 0 && !group.rows.empty() && i < std::min<int64_t>(sourceStep_, 2); ++i)
          fetch(source + group.rows.back().source + firstSource * channels_ + (sourceStep_ + i) * span);

        visit(group, position + phase * channels_);
      }
    }
  }

  const int threads;

 private:
  int64_t targetsOf(int axis) const {
    return isForward_ ? window_.axes[axis].output : window_.axes[axis].input;
  }
  int64_t sourcesOf(int axis) const {
    return isForward_ ? window_.axes[axis].input : window_.axes[axis].output;
  }

  std::span<const Tap> rowsOf(int64_t row, Tap* rows) const {
    const int64_t plane = row / targetsOf(1);
    const int64_t image = plane / targetsOf(0);
    Tap* next = rows;
    for (const Tap& deep : outer_[0][plane % targetsOf(0)]) {
      for (const Tap& high : outer_[1][row % targetsOf(1)]) {
        *next++ = {
            (deep.index * window_.axes[1].kernel + high.index) * window_.axes[2].kernel * channels_,
            ((image * sourcesOf(0) + deep.source) * sourcesOf(1) + high.source) * sourcesOf(2) * channels_};
      }
    }
    return {rows, next};
  }

  std::span<const Slide> slidesAt(int64_t phase, int64_t firstSource, int64_t targets, Slide* slides) const {
    Slide* next = slides;
    for (const Slide& slide : phases_[phase]) {
      const int64_t source = firstSource + slide.source;
      int64_t begin = 0;
      int64_t end = slide.sourceStep == 0 ? 0 : (targets - 1) * slide.stride + slide.length;
      while (begin < end && source + begin * slide.sourceStep < 0) ++begin;
      while (begin < end && source + (end - 1) * slide.sourceStep >= sourcesOf(2)) --end;
      *next++ = {source * channels_,           slide.tap * channels_, slide.tapStep * channels_,
                 slide.sourceStep * channels_, slide.length,          slide.stride,
                 (1U << end) - (1U << begin)};
    }
    return {slides, next};
  }

  Window window_;
  int64_t channels_;
  bool isForward_;
  int64_t width_;
  int64_t targetStep_;
  int64_t sourceStep_;
  int64_t segmentsPerRow_;
  ScratchArray<Tap> rows_;
  ScratchArray<Slide> slides_;
  /// For the two outer axes, the taps of each position.
  std::array<std::vector<std::vector<Tap>>, 2> outer_;
  /// The slides of a row's first group, in pixels and taps.
  std::vector<std::vector<Slide>> phases_;
};

// The convolution, or the input's gradient, which is the same sum over a backward walk.
class Filter final : public ArrangingKernel<float>, public Finisher {
 public:
  Filter(const KernelRequest& request, const ConvShape& shape)
      : channels_(shape.groups), taps_(shape.window.taps()), walk_(request, shape, scratch) {
    planWeights(request, channels_ * taps_, 1, {});
  }

  size_t footprintBytes() const override { return sizeof(*this) + walk_.footprintBytes(); }

  void runBlocks(const Buffers& buffers, BlockDone done) const override { runFinished(buffers, {}, done); }

  void runFinished(const Buffers& buffers, const Finish& finish, BlockDone done) const override {
    const float* weights = arrangedWeights(buffers);
    const auto* source = buffers.input<float>(0);
    auto* target = buffers.output<float>();
    const int64_t step = walk_.segmentsPerBlock();
    parallelFor(walk_.threads, walk_.segments(), [&](int thread, Range share) {
      for (int64_t first = share.begin; first < share.end; first += step) {
        const Range segments{first, std::min(share.end, first + step)};
        walk_.forEachGroup(
            buffers, thread, segments, source, target, [&](const DepthwiseGroup& group, int64_t position) {
              filterGroup(group, source, weights, target + position, finish.from(position, 0, 1));
            });
        const Range pixels{walk_.firstPixel(segments.begin), walk_.firstPixel(segments.end)};
        done(thread, {pixels.begin, pixels.size(), 0, channels_});
      }
    });
  }

 private:
  void arrange(const float* plain, float* arranged, int64_t /*piece*/) const override {
    transposeRows<float>({plain, taps_, arranged, channels_, channels_, taps_});
  }

  int64_t channels_;
  int64_t taps_;
  GroupWalk walk_;
};

class FilterGradient final : public Kernel {
 public:
  FilterGradient(const KernelRequest& request, const ConvShape& shape)
      : channels_(shape.groups),
        taps_(shape.window.taps()),
        walk_(request, shape, scratch_),
        sums_(scratch_.add<float>(taps_ * channels_, walk_.threads)) {}

  size_t scratchBytes() const override { return scratch_.bytes(); }
  size_t footprintBytes() const override { return sizeof(*this) + walk_.footprintBytes(); }

  void run(const Buffers& buffers) const override {
    const auto* dy = buffers.input<float>(0);
    const auto* x = buffers.input<float>(1);
    parallelRun(walk_.threads, [&](int thread) {
      float* sums = sums_.in(buffers, thread);
      std::fill_n(sums, taps_ * channels_, 0.0F);
      walk_.forEachGroup(buffers, thread, shareOf(walk_.segments(), walk_.threads, thread), x, dy,
                         [&](const DepthwiseGroup& group, int64_t position) {
                           correlateGroup(group, x, sums, dy + position);
                         });
    });
    for (int thread = 1; thread < walk_.threads; ++thread) {
      addRows<float>({sums_.in(buffers, thread), 0, sums_.in(buffers), 0, 1, taps_ * channels_});
    }
    transposeRows<float>({sums_.in(buffers), channels_, buffers.output<float>(), taps_, taps_, channels_});
  }

 private:
  int64_t channels_;
  int64_t taps_;
  ScratchLayout scratch_;
  GroupWalk walk_;
  ScratchArray<float> sums_;
};

}  // namespace

KernelPtr makeDepthwiseConv(const KernelRequest& request, const ConvShape& shape) {
  if (request.op == Op::ConvWeightGradient) return std::make_unique<FilterGradient>(request, shape);
  return std::make_unique<Filter>(request, shape);
}

}  // namespace lz
