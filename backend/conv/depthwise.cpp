// Depthwise convolutions in all three directions, vectorised over the channels.
#include <algorithm>

#include "backend/conv/conv.hpp"
#include "backend/gemm/strided.hpp"
#include "backend/window/walk.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/conv/depthwise.cpp"
#include <hwy/foreach_target.h>

#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include "backend/vector_loop-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lz::HWY_NAMESPACE {
namespace {

using Floats = hn::ScalableTag<float>;

// The loops below hop between pixels, which the hardware's prefetcher cannot follow. So for each vector of
// channels they fetch a like share of the pixels that come next, in the order in which those lie in memory.
HWY_INLINE void fetchShare(const float* next, int64_t pixels, int64_t channel) {
  constexpr int64_t kLanes = hn::MaxLanes(Floats{});
  constexpr int64_t kCacheLine = 16;
  for (int64_t i = 0; i < pixels * kLanes; i += kCacheLine) hwy::Prefetch(next + channel * pixels + i);
}

// A window reaches one new row for each step of its stride: its last, and with more its middle one too.
HWY_INLINE void fetchSources(const PixelRun& run, const float* next, int64_t pixels, int64_t channels,
                             int64_t channel) {
  if (run.taps.empty()) return;
  fetchShare(next + run.taps.back().source * channels, pixels * run.sourceStep, channel);
  if (run.sourceStep > 1) {
    fetchShare(next + run.taps[run.taps.size() / 2].source * channels, pixels * run.sourceStep, channel);
  }
}

// `Pixels` pixels from number `first` of the run share each load of a weight.
template <int Pixels>
HWY_INLINE void filterPixels(const PixelRun run, int64_t first, const float* source, const float* weights,
                             float* target, int64_t channels) {
  const int64_t sourceStep = run.sourceStep * channels;
  const int64_t targetStep = run.targetStep * channels;
  source += first * sourceStep;
  target += run.target * channels + first * targetStep;
  forEachVector<float>(channels, [&](auto access, int64_t c) HWY_ATTR {
    if constexpr (Pixels > 3) {
      fetchSources(run, source + Pixels * sourceStep, Pixels, channels, c);
      fetchShare(target + Pixels * targetStep, Pixels * run.targetStep, c);
    }
    hn::Vec<Floats> sums[Pixels];
    HWY_UNROLL(8)
    for (auto& sum : sums) sum = hn::Zero(Floats{});
    for (const Tap& tap : run.taps) {
      const auto weight = access.load(weights + tap.index * channels + c);
      const float* from = source + tap.source * channels + c;
      HWY_UNROLL(8)
      for (int i = 0; i < Pixels; ++i)
        sums[i] = hn::MulAdd(access.load(from + i * sourceStep), weight, sums[i]);
    }
    HWY_UNROLL(8)
    for (int i = 0; i < Pixels; ++i) access.store(sums[i], target + i * targetStep + c);
  });
}

void filterRun(const PixelRun& run, const float* source, const float* weights, float* target,
               int64_t channels) {
  // A last group overlaps the one before it, which is cheaper than going pixel by pixel.
  if (run.count >= 6) {
    for (int64_t i = 0; i < run.count; i += 6) {
      filterPixels<6>(run, std::min(i, run.count - 6), source, weights, target, channels);
    }
  } else if (run.count >= 3) {
    for (int64_t i = 0; i < run.count; i += 3) {
      filterPixels<3>(run, std::min(i, run.count - 3), source, weights, target, channels);
    }
  } else {
    for (int64_t i = 0; i < run.count; ++i) filterPixels<1>(run, i, source, weights, target, channels);
  }
}

// Few enough that their cache lines stay in L1 from one vector of channels to the next.
constexpr int64_t kPixelsAtOnce = 16;

// `Count` taps share each load of the output's gradient.
template <int Count>
HWY_INLINE void correlateTaps(const PixelRun& run, const Tap* taps, int64_t pixels, const float* dy,
                              const float* x, int64_t xStep, float* sums, int64_t channels) {
  int64_t offsets[Count];
  HWY_UNROLL(9)
  for (int t = 0; t < Count; ++t) offsets[t] = taps[t].source * channels;
  forEachVector<float>(channels, [&](auto access, int64_t c) HWY_ATTR {
    if (taps == run.taps.data() && pixels == kPixelsAtOnce) {
      fetchSources(run, x + pixels * xStep, pixels, channels, c);
      fetchShare(dy + pixels * channels, pixels, c);
    }
    hn::Vec<Floats> totals[Count];
    HWY_UNROLL(9)
    for (auto& total : totals) total = hn::Zero(Floats{});
    for (int64_t i = 0; i < pixels; ++i) {
      const auto gradient = access.load(dy + i * channels + c);
      const float* from = x + i * xStep + c;
      HWY_UNROLL(9)
      for (int t = 0; t < Count; ++t)
        totals[t] = hn::MulAdd(access.load(from + offsets[t]), gradient, totals[t]);
    }
    HWY_UNROLL(9)
    for (int t = 0; t < Count; ++t) {
      float* to = sums + taps[t].index * channels + c;
      access.store(hn::Add(totals[t], access.load(to)), to);
    }
  });
}

void correlateRun(const PixelRun& run, const float* dy, const float* x, float* sums, int64_t channels) {
  const int64_t xStep = run.sourceStep * channels;
  for (int64_t first = 0; first < run.count; first += kPixelsAtOnce) {
    const int64_t pixels = std::min(kPixelsAtOnce, run.count - first);
    const float* gradients = dy + (run.target + first) * channels;
    const float* from = x + first * xStep;
    const Tap* tap = run.taps.data();
    const Tap* end = tap + run.taps.size();
    for (; end - tap >= 9; tap += 9)
      correlateTaps<9>(run, tap, pixels, gradients, from, xStep, sums, channels);
    for (; end - tap >= 3; tap += 3)
      correlateTaps<3>(run, tap, pixels, gradients, from, xStep, sums, channels);
    for (; tap != end; ++tap) correlateTaps<1>(run, tap, pixels, gradients, from, xStep, sums, channels);
  }
}

}  // namespace
}  // namespace lz::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lz {

HWY_EXPORT(filterRun);
HWY_EXPORT(correlateRun);

namespace {

// What is handed to an epilogue at once.
constexpr int64_t kBlockElements = 16384;

int64_t longestSegment(const ConvShape& shape) {
  return std::max<int64_t>(32, kBlockElements / shape.groups);
}

int threadsOf(const KernelRequest& request, const ConvShape& shape) {
  return threadsFor(static_cast<int64_t>(shape.products()), request.threads);
}

// The convolution, or the input's gradient, which is the same sum over a backward walk.
class Filter final : public ArrangingKernel<float> {
 public:
  Filter(const KernelRequest& request, const ConvShape& shape)
      : channels_(shape.groups),
        taps_(shape.window.taps()),
        threads_(threadsOf(request, shape)),
        walk_(shape.window,
              request.op == Op::Conv ? WindowWalk::Direction::Forward : WindowWalk::Direction::Backward,
              longestSegment(shape)),
        tapList_(scratch.add<Tap>(walk_.mostTaps(), threads_)) {
    planWeights(request, channels_ * taps_, 1, {});
  }

  size_t footprintBytes() const override { return sizeof(*this) + walk_.footprintBytes(); }

  void runBlocks(const Buffers& buffers, BlockDone done) const override {
    const float* weights = arrangedWeights(buffers);
    const int64_t step = std::max<int64_t>(1, kBlockElements / (walk_.segmentLength() * channels_));
    parallelFor(threads_, walk_.segments(), [&](int thread, Range share) {
      for (int64_t first = share.begin; first < share.end; first += step) {
        const Range segments{first, std::min(share.end, first + step)};
        walk_.forEachRun(segments, tapList_.in(buffers, thread), [&](const PixelRun& run) {
          HWY_DYNAMIC_DISPATCH(filterRun)(run, buffers.input<float>(0), weights, buffers.output<float>(),
                                          channels_);
        });
        const Range pixels = walk_.pixelsOf(segments);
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
  int threads_;
  WindowWalk walk_;
  ScratchArray<Tap> tapList_;
};

class WeightGradient final : public Kernel {
 public:
  WeightGradient(const KernelRequest& request, const ConvShape& shape)
      : channels_(shape.groups),
        taps_(shape.window.taps()),
        threads_(threadsOf(request, shape)),
        walk_(shape.window, WindowWalk::Direction::Forward, longestSegment(shape)),
        tapList_(scratch_.add<Tap>(walk_.mostTaps(), threads_)),
        sums_(scratch_.add<float>(taps_ * channels_, threads_)) {}

  size_t scratchBytes() const override { return scratch_.bytes(); }
  size_t footprintBytes() const override { return sizeof(*this) + walk_.footprintBytes(); }

  void run(const Buffers& buffers) const override {
    parallelRun(threads_, [&](int thread) {
      float* sums = sums_.in(buffers, thread);
      std::fill_n(sums, taps_ * channels_, 0.0F);
      const Range segments = shareOf(walk_.segments(), threads_, thread);
      walk_.forEachRun(segments, tapList_.in(buffers, thread), [&](const PixelRun& run) {
        HWY_DYNAMIC_DISPATCH(correlateRun)(run, buffers.input<float>(0), buffers.input<float>(1), sums,
                                           channels_);
      });
    });
    for (int thread = 1; thread < threads_; ++thread) {
      addRows<float>({sums_.in(buffers, thread), 0, sums_.in(buffers), 0, 1, taps_ * channels_});
    }
    transposeRows<float>({sums_.in(buffers), channels_, buffers.output<float>(), taps_, taps_, channels_});
  }

 private:
  int64_t channels_;
  int64_t taps_;
  int threads_;
  WindowWalk walk_;
  ScratchLayout scratch_;
  ScratchArray<Tap> tapList_;
  ScratchArray<float> sums_;
};

}  // namespace

KernelPtr makeDepthwiseConv(const KernelRequest& request, const ConvShape& shape) {
  if (request.op == Op::ConvWeightGradient) return std::make_unique<WeightGradient>(request, shape);
  return std::make_unique<Filter>(request, shape);
}

}  // namespace lz
#endif
