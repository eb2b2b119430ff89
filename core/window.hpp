// The geometry of a sliding window, shared by the shape rules and kernels of convolutions and pooling.
#pragma once

#include <array>

#include "core/attributes.hpp"

namespace lz {

inline constexpr int kMaxWindowAxes = 3;

struct WindowAxis {
  int64_t input = 1;
  int64_t output = 1;
  int64_t kernel = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t before = 0;
  int64_t after = 0;
  /// The windows divide the input evenly, rounded outwards. Only `input` and `output` count.
  bool adaptive = false;

  int64_t extent() const { return dilation * (kernel - 1) + 1; }
  /// How many windows fit the padded input. Throws if none does.
  int64_t windowCount(bool ceilMode = false) const;
  /// The size of the input of which the last window just reaches the padded end.
  int64_t coveredInput() const { return (output - 1) * stride + extent() - before - after; }
};

/// One axis for each size in `kernel`, from the attributes "stride", "dilation" and "padding" (all the
/// starts, then all the ends). Throws if they are not valid. `input` and `output` are left to the caller.
std::vector<WindowAxis> windowAxes(const Attributes& attributes, const Ints& kernel);

/// A window over fixed shapes, with axes of size 1 in front where it has fewer than three.
struct Window {
  /// `input` and `output` are channels-last shapes. The windows are adaptive if `kernel` is empty.
  Window(const Attributes& attributes, const Ints& kernel, const Shape& input, const Shape& output);

  int64_t inputPixels() const { return axes[0].input * axes[1].input * axes[2].input; }
  int64_t outputPixels() const { return axes[0].output * axes[1].output * axes[2].output; }
  int64_t taps() const { return axes[0].kernel * axes[1].kernel * axes[2].kernel; }

  int64_t images;
  int rank;
  std::array<WindowAxis, kMaxWindowAxes> axes;
};

/// `values` if it has `count` of them, or its only one `count` times. `role` names it in the error.
Ints perAxis(const Ints& values, size_t count, std::string_view role);
/// The attributes that `windowAxes` reads, from lists that may be short.
std::vector<Attribute> windowAttributes(size_t count, const Ints& stride, const Ints& padding,
                                        const Ints& dilation);

}  // namespace lz
