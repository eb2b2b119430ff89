// The CropBox task: the part of an image that a detection's box covers.
#include <cmath>

#include "pipeline/tasks/detection.hpp"
#include "train/data/images/pending_image.hpp"

namespace lz::pipelines {
namespace {

/// Rounds the start and the length apart, as OpenCV does, and keeps at least one pixel.
std::pair<int64_t, int64_t> spanWithin(float from, float to, int64_t size) {
  const int64_t start = std::llrint(std::min(from, to));
  const int64_t first = std::clamp<int64_t>(start, 0, size - 1);
  return {first, std::clamp<int64_t>(start + std::llrint(std::abs(to - from)), first + 1, size) - first};
}

Value croppedToBox(const List& inputs) {
  PendingImage image(imageIn(inputs[0]));
  const Box box = boxOf(inputs[1]);
  const auto [left, width] = spanWithin(box[0], box[2], image.width());
  const auto [top, height] = spanWithin(box[1], box[3], image.height());
  image.crop({top, left, height, width});
  return image.finish();
}

}  // namespace

BuiltTask cropBoxTask(const TaskSetup& setup) {
  setup.requireInputs(2, 2);
  return {mapSamples(setup, croppedToBox), true};
}

}  // namespace lz::pipelines
