// Turns a sliding window into runs of pixels that have the same taps, so that inner loops test no bounds.
#pragma once

#include <span>

#include "backend/function_ref.hpp"
#include "backend/team.hpp"
#include "core/window.hpp"

namespace lz {

struct Tap {
  /// The position in the kernel.
  int64_t index = 0;
  /// The source pixel.
  int64_t source = 0;
};

/// Pixel `target + i * targetStep` takes from the pixels `tap.source + i * sourceStep`, for each `i` below
/// `count`. Pixels are counted over all images. Taps in the padding are left out.
struct PixelRun {
  int64_t image = 0;
  int64_t target = 0;
  int64_t count = 0;
  int64_t targetStep = 1;
  int64_t sourceStep = 1;
  std::span<const Tap> taps;
};

/// The targets are cut into consecutive segments, each a row or a part of one.
class WindowWalk {
 public:
  /// Forward, the targets are the window's outputs. Backward they are its inputs, and the sources its
  /// outputs.
  enum class Direction : uint8_t { Forward, Backward };

  WindowWalk(const Window& window, Direction direction, int64_t longestSegment);

  int64_t segments() const { return images_ * segmentsPerImage(); }
  int64_t segmentsPerImage() const { return rows() * std::ssize(segments_); }
  int64_t segmentLength() const { return segmentLength_; }
  Range pixelsOf(Range segments) const { return {firstPixel(segments.begin), firstPixel(segments.end)}; }
  int64_t mostTaps() const { return mostTaps_; }
  size_t footprintBytes() const { return footprintBytes_; }

  /// `taps` has room for `mostTaps()`.
  void forEachRun(Range segments, Tap* taps, FunctionRef<void(const PixelRun&)> visit) const;

 private:
  struct RowRun {
    int64_t first = 0;
    int64_t count = 0;
    std::vector<Tap> taps;
  };

  int64_t rows() const { return std::ssize(outer_[0]) * std::ssize(outer_[1]); }
  int64_t firstPixel(int64_t segment) const;

  int64_t images_;
  Ints sourceSizes_;
  Ints kernel_;
  int64_t width_ = 0;
  int64_t segmentLength_ = 1;
  int64_t targetStep_ = 1;
  int64_t sourceStep_ = 1;
  int64_t mostTaps_ = 1;
  size_t footprintBytes_ = 0;
  /// For the two outer axes, the taps of each position.
  std::array<std::vector<std::vector<Tap>>, 2> outer_;
  /// The runs in each segment of a row.
  std::vector<std::vector<RowRun>> segments_;
};

/// The sources of one target along one axis.
void findTaps(const WindowAxis& axis, WindowWalk::Direction direction, int64_t target,
              std::vector<Tap>& taps);
/// How many it would find for one output. A kernel may be far longer than the input.
int64_t countTaps(const WindowAxis& axis, int64_t output);

}  // namespace lz
