// The inner loops of depthwise convolutions, vectorised over the channels. Along a row, neighbouring taps
// meet neighbouring pixels, so each pixel is loaded once for all of them.
#pragma once

#include <span>

#include "backend/finish.hpp"
#include "backend/window/walk.hpp"

namespace lz {

/// The targets that the loops hold in registers, and the most taps that they apply at once.
inline constexpr int kDepthwiseGroup = 7;
inline constexpr int kLongestSlide = 5;

/// Target `i` of a group meets source `source + (i * stride + k) * sourceStep` with tap `tap + k * tapStep`,
/// for each `k` below `length`.
struct Slide {
  int64_t source = 0;
  int64_t tap = 0;
  int64_t tapStep = 0;
  int64_t sourceStep = 0;
  int length = 1;
  /// 2 only with a length of 3 or 5.
  int stride = 1;
  /// Bit `i * stride + k` is clear where that source is padding, or no target needs it.
  unsigned present = 0;
};

/// All positions and steps count floats.
struct DepthwiseGroup {
  int64_t channels = 0;
  int64_t targets = 0;
  int64_t targetStep = 0;
  /// The rows of the source and of the kernel, in each of which every slide applies.
  std::span<const Tap> rows;
  /// At least one.
  std::span<const Slide> slides;
  /// Each is fetched into the cache meanwhile, by `kDepthwiseGroup` floats for each channel.
  std::array<const float*, 3> next = {};
  int nextCount = 0;
};

void filterGroup(const DepthwiseGroup& group, const float* source, const float* weights, float* target,
                 const Finish& finish);
/// Adds the products of `target` and `source` to `weights`.
void correlateGroup(const DepthwiseGroup& group, const float* source, float* weights, const float* target);

}  // namespace lz
