// Walks over the pixels of a channels-last result, and over the source pixels that each one reads.
#pragma once

#include "formats/cpp/kernels/vector.hpp"

namespace lz::portable {

struct Axis {
  Size sources;
  Size targets;
  /// 0 where the windows divide the sources evenly.
  Size kernel;
  Size stride;
  Size dilation;
  Size before;
  Size after;
};

struct Window {
  Size images;
  Axis axes[3];
  /// Whether the windows slide over the targets, as in a transposed convolution.
  bool transposed;

  Size sources() const { return axes[0].sources * axes[1].sources * axes[2].sources; }
  Size pixels() const { return images * axes[0].targets * axes[1].targets * axes[2].targets; }
  Size taps() const { return axes[0].kernel * axes[1].kernel * axes[2].kernel; }
};

/// Along one axis, the taps of one target that fall on a source.
struct Taps {
  Size target;
  Size count;
  Size tap;
  Size tapStep;
  Size source;
  Size sourceStep;
};

[[gnu::noinline]] inline Taps tapsAtBorder(const Axis& axis, Size target, bool transposed) {
  Taps taps{target, 0, 0, 1, 0, 1};
  if (axis.kernel == 0) {
    taps.source = target * axis.sources / axis.targets;
    taps.count = ((target + 1) * axis.sources + axis.targets - 1) / axis.targets - taps.source;
  }
  for (Size tap = 0; tap < axis.kernel; ++tap) {
    const Size shift = tap * axis.dilation - axis.before;
    if (transposed && (target - shift) % axis.stride != 0) continue;
    const Size source = transposed ? (target - shift) / axis.stride : target * axis.stride + shift;
    if (source < 0 || source >= axis.sources) continue;
    if (taps.count == 0) taps = {target, 0, tap, 1, source, 1};
    if (taps.count == 1) taps = {target, 1, taps.tap, tap - taps.tap, taps.source, source - taps.source};
    ++taps.count;
  }
  return taps;
}

inline Taps tapsOf(const Axis& axis, Size target, bool transposed) {
  const Size first = target * axis.stride - axis.before;
  if (transposed || axis.kernel == 0 || first < 0 ||
      first + (axis.kernel - 1) * axis.dilation >= axis.sources) {
    return tapsAtBorder(axis, target, transposed);
  }
  return {target, axis.kernel, 0, 1, first, axis.dilation};
}

class Pixel {
 public:
  /// Pixels are counted through all images.
  [[gnu::noinline]] Pixel(const Window& window, Size index) : window_(window) {
    for (int axis = 2; axis >= 0; index /= window.axes[axis--].targets)
      moveTo(axis, index % window.axes[axis].targets);
    image_ = index;
  }

  void advance() {
    if (taps_[2].target + 1 < window_.axes[2].targets) return moveTo(2, taps_[2].target + 1);
    startNextRow();
  }

  Size image() const { return image_; }
  const Taps& along(int axis) const { return taps_[axis]; }
  Size tapCount() const { return taps_[0].count * taps_[1].count * taps_[2].count; }

  /// Calls `visit(tap, source)` with the first of each row of taps. Both are counted through all axes.
  template <typename Visit>
  void forEachRow(Visit visit) const {
    const auto& [deep, high, wide] = taps_;
    const Axis* axes = window_.axes;
    for (Size z = 0; z < deep.count; ++z) {
      const Size tap = (deep.tap + z * deep.tapStep) * axes[1].kernel + high.tap;
      const Size row =
          (image_ * axes[0].sources + deep.source + z * deep.sourceStep) * axes[1].sources + high.source;
      for (Size y = 0; y < high.count; ++y) {
        visit((tap + y * high.tapStep) * axes[2].kernel + wide.tap,
              (row + y * high.sourceStep) * axes[2].sources + wide.source);
      }
    }
  }

  template <typename Visit>
  void forEachTap(Visit visit) const {
    const Taps wide = taps_[2];
    forEachRow([&](Size tap, Size source) {
      for (Size x = 0; x < wide.count; ++x) visit(tap + x * wide.tapStep, source + x * wide.sourceStep);
    });
  }

 private:
  void moveTo(int axis, Size target) { taps_[axis] = tapsOf(window_.axes[axis], target, window_.transposed); }

  [[gnu::noinline]] void startNextRow() {
    for (int axis = 2; axis >= 0; --axis) {
      moveTo(axis, (taps_[axis].target + 1) % window_.axes[axis].targets);
      if (taps_[axis].target != 0) return;
    }
    ++image_;
  }

  const Window& window_;
  Size image_;
  Taps taps_[3];
};

}  // namespace lz::portable
