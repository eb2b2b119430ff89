// Where an image lies in a model's input: what preparing it notes, and what maps results back.
#pragma once

#include "lazulite/pipeline_value.hpp"

namespace lz::pipelines {

/// A pixel at `x` of the image is at `x * scale + origin` of the input.
struct AxisPlacement {
  /// Of the image as it was given.
  int64_t size = 0;
  /// Once it was resized and cropped, before any Pad step.
  int64_t resized = 0;
  int64_t padded = 0;
  double scale = 1;
  double origin = 0;

  float toImage(float position) const {
    return (position - static_cast<float>(origin)) / static_cast<float>(scale);
  }
};

struct Placement {
  AxisPlacement x;
  AxisPlacement y;

  /// From the "img_metas" of a Transform task's result.
  static Placement of(const Value& prepared);
  Fields metas(int64_t channels) const;
};

/// A tensor [height, width, channels] from one, from a grey one without its last axis, or from the field
/// "ori_img".
Tensor imageIn(const Value& sample);

}  // namespace lz::pipelines
