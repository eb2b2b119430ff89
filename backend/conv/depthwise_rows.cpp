#include "backend/conv/depthwise_rows.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/conv/depthwise_rows.cpp"
#include <hwy/foreach_target.h>

#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include "backend/finish-inl.hpp"
#include "backend/vector_loop-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lz::HWY_NAMESPACE {
namespace {

using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;
using Targets = Vector[kDepthwiseGroup];

// The loops hop between pixels, which the hardware's prefetcher cannot follow. So for each vector of channels
// they fetch a like share of the pixels that come next, in the order in which those lie in memory.
HWY_INLINE void fetchShares(const DepthwiseGroup& group, int64_t channel) {
  constexpr int64_t kCacheLine = 16;
  constexpr int64_t kShare = kDepthwiseGroup * hn::MaxLanes(Floats{});
  for (int stream = 0; stream < group.nextCount; ++stream) {
    HWY_UNROLL(7)
    for (int64_t i = 0; i < kShare; i += kCacheLine)
      hwy::Prefetch(group.next[stream] + channel * kDepthwiseGroup + i);
  }
}

/// With constant `Weights` the products go into the targets, and otherwise into the weights.
template <int kLength, int kStride, typename Access, typename Weights>
HWY_INLINE void slideAlong(Access access, const Slide& slide, const float* source, Weights* weights,
                           Targets& targets) {
  constexpr bool kFilters = std::is_const_v<Weights>;
  unsigned present = slide.present;
  asm volatile("" : "+r"(present));  // or each bit is tested in advance, and kept on the stack
  Vector taps[kLength];
  HWY_UNROLL(5)
  for (int k = 0; k < kLength; ++k)
    taps[k] = kFilters ? access.load(weights + k * slide.tapStep) : hn::Zero(Floats{});
  HWY_UNROLL(17)
  for (int j = 0; j < (kDepthwiseGroup - 1) * kStride + kLength; ++j, source += slide.sourceStep) {
    if (HWY_UNLIKELY((present >> j & 1U) == 0)) continue;
    const Vector x = access.load(source);
    HWY_UNROLL(5)
    for (int k = 0; k < kLength; ++k) {
      const int i = (j - k) / kStride;
      if (j < k || (j - k) % kStride != 0 || i >= kDepthwiseGroup) continue;
      if constexpr (kFilters) {
        targets[i] = hn::MulAdd(x, taps[k], targets[i]);
      } else {
        taps[k] = hn::MulAdd(x, targets[i], taps[k]);
      }
    }
  }
  if constexpr (!kFilters) {
    HWY_UNROLL(5)
    for (int k = 0; k < kLength; ++k)
      access.store(hn::Add(taps[k], access.load(weights + k * slide.tapStep)), weights + k * slide.tapStep);
  }
}

template <int kLength, int kStride, typename Weights, typename Target>
HWY_FLATTEN HWY_NOINLINE void applySlide(const DepthwiseGroup& group, const Slide slide, bool isFirst,
                                         const float* source, Weights* weights, Target* target,
                                         const Finish finish) {
  constexpr bool kFilters = std::is_const_v<Weights>;
  const std::span<const Tap> rows = group.rows;
  const int64_t count = group.targets;
  const int64_t step = group.targetStep;
  forEachVector<float>(group.channels, [&](auto access, int64_t c) HWY_ATTR {
    if (isFirst) fetchShares(group, c);
    Targets targets;
    HWY_UNROLL(7)
    for (Vector& sum : targets) sum = hn::Zero(Floats{});
    if (!kFilters || !isFirst) {
      HWY_UNROLL(7)
      for (int i = 0; i < kDepthwiseGroup && i < count; ++i) targets[i] = access.load(target + i * step + c);
    }
    for (const Tap& row : rows)
      slideAlong<kLength, kStride>(access, slide, source + row.source + c, weights + row.index + c, targets);
    if constexpr (kFilters) {
      if (finish) {
        const Vector bias = access.load(finish.bias + c);
        finishVectors(
            finish, targets, [&](int) HWY_ATTR { return bias; },
            [&](int i) HWY_ATTR { return access.load(finish.addend + (i < count ? i : 0) * step + c); });
      }
      HWY_UNROLL(7)
      for (int i = 0; i < kDepthwiseGroup && i < count; ++i) access.store(targets[i], target + i * step + c);
    }
  });
}

template <typename Weights, typename Target>
HWY_INLINE void applyGroup(const DepthwiseGroup& group, const float* source, Weights* weights, Target* target,
                           const Finish& finish) {
  using Loop = decltype(&applySlide<1, 1, Weights, Target>);
  static constexpr Loop kLoops[2][kLongestSlide] = {
      {applySlide<1, 1>, applySlide<2, 1>, applySlide<3, 1>, applySlide<4, 1>, applySlide<5, 1>},
      {nullptr, nullptr, applySlide<3, 2>, nullptr, applySlide<5, 2>}};
  for (const Slide& slide : group.slides) {
    kLoops[slide.stride - 1][slide.length - 1](group, slide, &slide == group.slides.data(),
                                               source + slide.source, weights + slide.tap, target,
                                               &slide == &group.slides.back() ? finish : Finish());
  }
}

void filter(const DepthwiseGroup& group, const float* source, const float* weights, float* target,
            const Finish& finish) {
  applyGroup(group, source, weights, target, finish);
}

void correlate(const DepthwiseGroup& group, const float* source, float* weights, const float* target) {
  applyGroup(group, source, weights, target, {});
}

}  // namespace
}  // namespace lz::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lz {

HWY_EXPORT(filter);
HWY_EXPORT(correlate);

void filterGroup(const DepthwiseGroup& group, const float* source, const float* weights, float* target,
                 const Finish& finish) {
  HWY_DYNAMIC_DISPATCH(filter)(group, source, weights, target, finish);
}

void correlateGroup(const DepthwiseGroup& group, const float* source, float* weights, const float* target) {
  HWY_DYNAMIC_DISPATCH(correlate)(group, source, weights, target);
}

}  // namespace lz
#endif
