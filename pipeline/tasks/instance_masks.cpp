// The ResizeInstanceMask task: boxes, each with its mask at the scale of the image as it was given.
#include <cmath>

#include "pipeline/tasks/detection.hpp"
#include "train/data/images/pixels.hpp"

namespace lz::pipelines {
namespace {

/// Along one axis, the two cells of a model's mask between which each pixel lies.
struct MaskAxis {
  struct Blend {
    int64_t cells[2];
    float weights[2];
  };

  /// Pixel `i` is at `start + i * step`. Past the ends there are zeros, or the ends' cells.
  MaskAxis(int64_t pixels, int64_t cells, double start, double step, bool fadesOut) {
    for (int64_t i = 0; i < pixels; ++i) {
      const double exact = start + static_cast<double>(i) * step;
      const double at = std::isnan(exact) ? -1 : std::clamp(exact, -1.0, static_cast<double>(cells));
      const auto below = static_cast<int64_t>(std::floor(at));
      Blend& blend = blends.emplace_back();
      for (int side = 0; side < 2; ++side) {
        blend.cells[side] = std::clamp<int64_t>(below + side, 0, cells - 1);
        const bool counts = !fadesOut || blend.cells[side] == below + side;
        blend.weights[side] =
            counts ? static_cast<float>(1 - std::abs(at - static_cast<double>(below + side))) : 0;
      }
    }
  }

  /// The image's pixel at which the result starts.
  int64_t first = 0;
  std::vector<Blend> blends;
};

/// For a mask that covers its box. The result has a margin of one pixel around that.
MaskAxis overBox(float from, float to, int64_t size, int64_t cells) {
  const auto last = static_cast<float>(size);
  const float first = std::clamp(std::floor(from) - 1, 0.0F, last - 1);
  const float end = std::clamp(std::ceil(to) + 1, first + 1, last);
  const float step = static_cast<float>(cells) / (to - from);
  MaskAxis axis(static_cast<int64_t>(end - first), cells, (first + 0.5F - from) * step - 0.5F, step, true);
  axis.first = static_cast<int64_t>(first);
  return axis;
}

/// For a mask that covers the model's input. The result covers the image.
MaskAxis overInput(const AxisPlacement& placement, int64_t cells) {
  const auto padded = static_cast<double>(placement.padded);
  const double cellsPerInput = static_cast<double>(cells) / padded;
  const double step = static_cast<double>(cells) / std::round(padded / placement.scale);
  return {placement.size, cells, placement.origin * cellsPerInput + step / 2 - 0.5, step, false};
}

Tensor thresholded(const float* mask, int64_t width, const MaskAxis& down, const MaskAxis& across,
                   float threshold) {
  Tensor result(DType::UInt8, {std::ssize(down.blends), std::ssize(across.blends)});
  uint8_t* to = bytesOf(result);
  std::vector<float> row(width);
  for (const auto& [rows, shares] : down.blends) {
    for (int64_t x = 0; x < width; ++x)
      row[x] = shares[0] * mask[rows[0] * width + x] + shares[1] * mask[rows[1] * width + x];
    for (const auto& [cells, weights] : across.blends)
      *to++ = weights[0] * row[cells[0]] + weights[1] * row[cells[1]] > threshold ? 255 : 0;
  }
  return result;
}

}  // namespace

BuiltTask instanceMasksTask(const TaskSetup& setup) {
  setup.requireInputs(2, 2);
  const Settings params = setup.params();
  const bool coversBox = params.has("rcnn") && params.flag("is_resize_mask", true);
  return {mapSamples(
      setup, [finder = BoxFinder(params), coversBox,
              threshold = static_cast<float>(params.real("mask_thr_binary", 0.5))](const List& inputs) {
        const Placement placement = Placement::of(inputs[0]);
        const Tensor masks = inputs[1]["masks"].tensor().to(DType::Float32);
        const Shape& shape = masks.shape();
        List detections;
        for (auto& [row, box, fields] : finder.find(placement, inputs[1])) {
          if (shape.size() < 3 || shape.end()[-3] <= row || masks.count() == 0)
            fail<ShapeError>("\"masks\" is ", masks.type(), ", not [1, boxes, height, width]");
          const int64_t height = shape.end()[-2];
          const int64_t width = shape.back();
          const MaskAxis down =
              coversBox ? overBox(box[1], box[3], placement.y.size, height) : overInput(placement.y, height);
          const MaskAxis across =
              coversBox ? overBox(box[0], box[2], placement.x.size, width) : overInput(placement.x, width);
          fields["mask"] = thresholded(masks.values<float>().data() + row * height * width, width, down,
                                       across, threshold);
          fields["mask_origin"] = List{across.first, down.first};
          detections.emplace_back(std::move(fields));
        }
        return detections;
      })};
}

}  // namespace lz::pipelines
