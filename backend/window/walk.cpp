// Finds each axis's taps when a plan is made, and combines the axes while it runs.
#include "backend/window/walk.hpp"

#include <algorithm>

#include "core/shape_math.hpp"

namespace lz {

namespace {

/// The sources of one target of an adaptive window.
Range adaptiveSources(int64_t target, int64_t sources, int64_t targets) {
  return {target * sources / targets, ceilDivide((target + 1) * sources, targets)};
}

/// The positions in the kernel that meet the input, and not its padding. `start` is where the first lies.
Range kernelInside(const WindowAxis& axis, int64_t start) {
  const int64_t first = start < 0 ? ceilDivide(-start, axis.dilation) : 0;
  const int64_t end = start < axis.input ? ceilDivide(axis.input - start, axis.dilation) : 0;
  return {first, std::max(first, std::min(end, axis.kernel))};
}

}  // namespace

int64_t countTaps(const WindowAxis& axis, int64_t output) {
  return axis.adaptive ? adaptiveSources(output, axis.input, axis.output).size()
                       : kernelInside(axis, output * axis.stride - axis.before).size();
}

void findTaps(const WindowAxis& axis, WindowWalk::Direction direction, int64_t target,
              std::vector<Tap>& taps) {
  taps.clear();
  const bool forward = direction == WindowWalk::Direction::Forward;
  if (axis.adaptive) {
    const Range sources = forward ? adaptiveSources(target, axis.input, axis.output)
                                  : adaptiveSources(target, axis.output, axis.input);
    for (int64_t source = sources.begin; source < sources.end; ++source) taps.push_back({0, source});
  } else if (forward) {
    const int64_t start = target * axis.stride - axis.before;
    const Range inside = kernelInside(axis, start);
    for (int64_t k = inside.begin; k < inside.end; ++k) taps.push_back({k, start + k * axis.dilation});
  } else {
    const int64_t position = target + axis.before;
    const int64_t first = position < axis.extent() ? 0 : (position - axis.extent()) / axis.stride + 1;
    for (int64_t source = first; source < axis.output && source * axis.stride <= position; ++source) {
      const int64_t offset = position - source * axis.stride;
      if (offset % axis.dilation == 0) taps.push_back({offset / axis.dilation, source});
    }
  }
}

WindowWalk::WindowWalk(const Window& window, Direction direction, int64_t longestSegment)
    : images_(window.images) {
  const bool forward = direction == Direction::Forward;
  for (const WindowAxis& axis : window.axes) {
    sourceSizes_.push_back(forward ? axis.input : axis.output);
    kernel_.push_back(axis.kernel);
  }
  const auto account = [&](const std::vector<Tap>& taps, int64_t& most) {
    most = std::max(most, std::ssize(taps));
    footprintBytes_ += sizeof(RowRun) + taps.size() * sizeof(Tap);
  };
  for (int i = 0; i < 2; ++i) {
    int64_t most = 1;
    outer_[i].resize(forward ? window.axes[i].output : window.axes[i].input);
    for (int64_t target = 0; target < std::ssize(outer_[i]); ++target) {
      findTaps(window.axes[i], direction, target, outer_[i][target]);
      account(outer_[i][target], most);
    }
    mostTaps_ *= most;
  }

  const WindowAxis& axis = window.axes[2];
  width_ = forward ? axis.output : axis.input;
  if (width_ == 0) return;
  (forward ? sourceStep_ : targetStep_) =
      axis.adaptive ? std::max<int64_t>(1, axis.input / std::max<int64_t>(1, axis.output)) : axis.stride;
  segmentLength_ = ceilDivide(width_, ceilDivide(width_, std::max<int64_t>(1, longestSegment)));
  int64_t most = 1;
  std::vector<Tap> taps;
  const auto continues = [&](const RowRun& run, int64_t target) {
    return target == run.first + run.count * targetStep_ &&
           std::equal(taps.begin(), taps.end(), run.taps.begin(), run.taps.end(), [&](Tap next, Tap first) {
             return next.index == first.index && next.source == first.source + run.count * sourceStep_;
           });
  };
  for (int64_t begin = 0; begin < width_; begin += segmentLength_) {
    const int64_t end = std::min(width_, begin + segmentLength_);
    std::vector<RowRun>& runs = segments_.emplace_back();
    for (int64_t phase = begin; phase < std::min(end, begin + targetStep_); ++phase) {
      for (int64_t target = phase; target < end; target += targetStep_) {
        findTaps(axis, direction, target, taps);
        if (!runs.empty() && continues(runs.back(), target)) {
          ++runs.back().count;
        } else {
          runs.push_back({target, 1, taps});
          account(taps, most);
        }
      }
    }
  }
  mostTaps_ *= most;
}

int64_t WindowWalk::firstPixel(int64_t segment) const {
  if (segment == 0) return 0;
  return segment / std::ssize(segments_) * width_ + segment % std::ssize(segments_) * segmentLength_;
}

void WindowWalk::forEachRun(Range segments, Tap* taps, FunctionRef<void(const PixelRun&)> visit) const {
  for (int64_t segment = segments.begin; segment < segments.end; ++segment) {
    const int64_t row = segment / std::ssize(segments_);
    const int64_t plane = row / std::ssize(outer_[1]);
    const int64_t image = plane / std::ssize(outer_[0]);
    const std::vector<Tap>& deepTaps = outer_[0][plane % std::ssize(outer_[0])];
    const std::vector<Tap>& highTaps = outer_[1][row % std::ssize(outer_[1])];
    for (const RowRun& run : segments_[segment % std::ssize(segments_)]) {
      Tap* next = taps;
      for (const Tap& deep : deepTaps) {
        for (const Tap& high : highTaps) {
          const int64_t index = (deep.index * kernel_[1] + high.index) * kernel_[2];
          const int64_t source =
              ((image * sourceSizes_[0] + deep.source) * sourceSizes_[1] + high.source) * sourceSizes_[2];
          for (const Tap& wide : run.taps) *next++ = {index + wide.index, source + wide.source};
        }
      }
      visit({image, row * width_ + run.first, run.count, targetStep_, sourceStep_, {taps, next}});
    }
  }
}

}  // namespace lz
