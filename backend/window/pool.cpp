// Channels-last pooling. Gradients gather from the windows that cover a pixel, so each is written once.
#include "backend/window/pool.hpp"

#include <algorithm>
#include <limits>
#include <utility>

#include "backend/scratch_layout.hpp"
#include "backend/window/walk.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/window/pool.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

#include "backend/vector_loop-inl.hpp"

#ifndef LAZULITE_POOL_OPERANDS
#define LAZULITE_POOL_OPERANDS
namespace lz {

template <typename T>
struct PoolOperands {
  Op op;
  const T* source;
  T* target;
  /// Where in its image each maximum lies. Null if nothing reads it.
  hwy::MakeSigned<T>* positions;
  /// One over the size of each window of an image.
  const T* factors;
  int64_t channels;
  int64_t inputPixels;
  int64_t outputPixels;
};

}  // namespace lz
#endif

HWY_BEFORE_NAMESPACE();
namespace lz::HWY_NAMESPACE {
namespace {

template <typename T>
HWY_INLINE void takeMaxima(const PoolOperands<T>& p, std::span<const Tap> taps, int64_t image, int64_t target,
                           int64_t shift) {
  using Position = hwy::MakeSigned<T>;
  const hn::ScalableTag<T> d;
  const hn::ScalableTag<Position> di;
  const int64_t origin = shift - image * p.inputPixels;
  forEachVectorOverlapping<T>(p.channels, [&](auto access, int64_t c) HWY_ATTR {
    auto best = hn::Set(d, -std::numeric_limits<T>::infinity());
    auto position = hn::Set(di, static_cast<Position>(taps.empty() ? -1 : taps[0].source + origin));
    for (const Tap& tap : taps) {
      const auto x = access.load(p.source + (tap.source + shift) * p.channels + c);
      const auto wins = hn::Or(hn::Gt(x, best), hn::IsNaN(x));
      best = hn::IfThenElse(wins, x, best);
      position = hn::IfThenElse(hn::RebindMask(di, wins),
                                hn::Set(di, static_cast<Position>(tap.source + origin)), position);
    }
    access.store(best, p.target + target * p.channels + c);
    if (p.positions) access.store(position, p.positions + target * p.channels + c);
  });
}

template <typename T>
HWY_INLINE void routeToMaxima(const PoolOperands<T>& p, std::span<const Tap> taps, int64_t image,
                              int64_t target, int64_t shift) {
  using Position = hwy::MakeSigned<T>;
  const hn::ScalableTag<T> d;
  const auto own =
      hn::Set(hn::ScalableTag<Position>{}, static_cast<Position>(target - image * p.inputPixels));
  forEachVectorOverlapping<T>(p.channels, [&](auto access, int64_t c) HWY_ATTR {
    auto sum = hn::Zero(d);
    for (const Tap& tap : taps) {
      const int64_t at = (tap.source + shift) * p.channels + c;
      const auto won = hn::RebindMask(d, hn::Eq(access.load(p.positions + at), own));
      sum = hn::Add(sum, hn::IfThenElseZero(won, access.load(p.source + at)));
    }
    access.store(sum, p.target + target * p.channels + c);
  });
}

template <typename T>
HWY_INLINE void average(const PoolOperands<T>& p, std::span<const Tap> taps, int64_t image, int64_t target,
                        int64_t shift) {
  const hn::ScalableTag<T> d;
  const bool forward = p.op == Op::AveragePool;
  const int64_t origin = image * p.outputPixels;
  forEachVectorOverlapping<T>(p.channels, [&](auto access, int64_t c) HWY_ATTR {
    auto sum = hn::Zero(d);
    for (const Tap& tap : taps) {
      const auto x = access.load(p.source + (tap.source + shift) * p.channels + c);
      sum =
          forward ? hn::Add(sum, x) : hn::MulAdd(x, hn::Set(d, p.factors[tap.source + shift - origin]), sum);
    }
    if (forward) sum = hn::Mul(sum, hn::Set(d, p.factors[target - origin]));
    access.store(sum, p.target + target * p.channels + c);
  });
}

template <typename T>
void poolRun(const PoolOperands<T>& operands, const PixelRun& pixels) {
  // Copies, which the vector stores cannot alias.
  const PoolOperands<T> p = operands;
  const PixelRun run = pixels;
  for (int64_t i = 0; i < run.count; ++i) {
    const int64_t target = run.target + i * run.targetStep;
    if (p.op == Op::MaxPool) {
      takeMaxima(p, run.taps, run.image, target, i * run.sourceStep);
    } else if (p.op == Op::MaxPoolGradient) {
      routeToMaxima(p, run.taps, run.image, target, i * run.sourceStep);
    } else {
      average(p, run.taps, run.image, target, i * run.sourceStep);
    }
  }
}

}  // namespace
}  // namespace lz::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lz {
namespace {

bool isForward(Op op) { return op == Op::MaxPool || op == Op::AveragePool; }

Window windowOf(const KernelRequest& request) {
  const Shape& source = request.inputs[0].shape;
  const Shape& target = request.outputs[0].shape;
  const Ints kernel = request.attributes.has("size") ? Ints{} : request.attributes.ints("kernel");
  return isForward(request.op) ? Window(request.attributes, kernel, source, target)
                               : Window(request.attributes, kernel, target, source);
}

template <typename T>
std::vector<T> averagingFactors(const Window& window, const Attributes& attributes) {
  if (attributes.has("divisor")) {
    return std::vector<T>(window.outputPixels(), 1 / static_cast<T>(attributes.integer("divisor")));
  }
  const bool countPadding = attributes.flag("count_include_pad");
  std::vector<T> sizes = {1};
  for (WindowAxis axis : window.axes) {
    if (countPadding) axis.input += std::exchange(axis.before, 0) + axis.after;
    std::vector<T> longer(sizes.size() * axis.output);
    for (int64_t i = 0; i < axis.output; ++i) {
      const auto taps = static_cast<T>(countTaps(axis, i));
      for (size_t j = 0; j < sizes.size(); ++j) longer[j * axis.output + i] = sizes[j] * taps;
    }
    sizes = std::move(longer);
  }
  for (T& size : sizes) size = size > 0 ? 1 / size : 0;
  return sizes;
}

template <typename T>
class Pool {
 public:
  explicit Pool(const KernelRequest& request)
      : op_(request.op),
        channels_(request.outputs[0].shape.back()),
        window_(windowOf(request)),
        walk_(window_, isForward(op_) ? WindowWalk::Direction::Forward : WindowWalk::Direction::Backward,
              kBlockElements / channels_),
        threads_(threadsFor(request.outputs[0].count() * (walk_.mostTaps() + 1), request.threads)),
        keepPositions_(op_ == Op::MaxPool && request.used[1]),
        taps_(scratch_.add<Tap>(walk_.mostTaps(), threads_)) {
    if (op_ == Op::AveragePool || op_ == Op::AveragePoolGradient) {
      factors_ = averagingFactors<T>(window_, request.attributes);
    }
  }

  size_t scratchBytes() const { return scratch_.bytes(); }
  size_t footprintBytes() const {
    return sizeof(*this) + walk_.footprintBytes() + factors_.size() * sizeof(T);
  }

  void run(const Buffers& buffers, BlockDone done) const {
    void* positions = op_ == Op::MaxPoolGradient ? buffers.inputs[1]
                      : keepPositions_           ? buffers.outputs[1]
                                                 : nullptr;
    const PoolOperands<T> operands{op_,
                                   buffers.input<T>(0),
                                   buffers.output<T>(),
                                   static_cast<hwy::MakeSigned<T>*>(positions),
                                   factors_.data(),
                                   channels_,
                                   window_.inputPixels(),
                                   window_.outputPixels()};
    const int64_t step = std::max<int64_t>(1, kBlockElements / (walk_.segmentLength() * channels_));
    parallelFor(threads_, walk_.segments(), [&](int thread, Range share) {
      for (int64_t first = share.begin; first < share.end; first += step) {
        const Range segments{first, std::min(share.end, first + step)};
        walk_.forEachRun(segments, taps_.in(buffers, thread), [&](const PixelRun& run) {
          HWY_EXPORT_AND_DYNAMIC_DISPATCH_T(poolRun<T>)(operands, run);
        });
        const Range pixels = walk_.pixelsOf(segments);
        done(thread, {pixels.begin, pixels.size(), 0, channels_});
      }
    });
  }

 private:
  static constexpr int64_t kBlockElements = 8192;

  Op op_;
  int64_t channels_;
  Window window_;
  WindowWalk walk_;
  int threads_;
  bool keepPositions_;
  std::vector<T> factors_;
  ScratchLayout scratch_;
  ScratchArray<Tap> taps_;
};

// A maximum has two outputs, so it cannot be a `BlockKernel`.
template <typename T>
class MaxPoolKernel final : public Kernel {
 public:
  explicit MaxPoolKernel(const KernelRequest& request) : pool_(request) {}
  size_t scratchBytes() const override { return pool_.scratchBytes(); }
  size_t footprintBytes() const override { return pool_.footprintBytes(); }
  void run(const Buffers& buffers) const override {
    pool_.run(buffers, [](int, const Block&) {});
  }

 private:
  Pool<T> pool_;
};

template <typename T>
class PoolKernel final : public BlockKernel {
 public:
  explicit PoolKernel(const KernelRequest& request) : pool_(request) {}
  size_t scratchBytes() const override { return pool_.scratchBytes(); }
  size_t footprintBytes() const override { return pool_.footprintBytes(); }
  void runBlocks(const Buffers& buffers, BlockDone done) const override { pool_.run(buffers, done); }

 private:
  Pool<T> pool_;
};

template <typename T>
KernelPtr makePoolOf(const KernelRequest& request) {
  return request.op == Op::MaxPool ? makeKernelOf<MaxPoolKernel<T>>(request)
                                   : makeKernelOf<PoolKernel<T>>(request);
}

}  // namespace

KernelPtr makePool(const KernelRequest& request) {
  return request.inputs[0].dtype == DType::Float32 ? makePoolOf<float>(request) : makePoolOf<double>(request);
}

}  // namespace lz
#endif
