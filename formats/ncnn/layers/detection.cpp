// Converters of the layers that end SSD and YOLO models. A detection is a row: its class, counted from 1, its
// score, and two corners as shares of the image.
#include <cmath>

#include "core/shape_math.hpp"
#include "formats/ncnn/layer.hpp"
#include "lazulite/ops/activation.hpp"
#include "lazulite/ops/indexing.hpp"
#include "lazulite/ops/ordering.hpp"
#include "lazulite/ops/reduction.hpp"

namespace lz::ncnn_reader {
namespace {

VARP numbers(const std::vector<double>& values, const Shape& shape) {
  return constant(Tensor::from(values, shape).to(DType::Float32));
}

VARP variancesFrom(Layer& l, int id) {
  return numbers({l.real(id, 0.1), l.real(id + 1, 0.1), l.real(id + 2, 0.2), l.real(id + 3, 0.2)}, {4});
}

VARP cornersOf(const VARP& centres, const VARP& sizes) {
  return concat({centres - sizes / 2, centres + sizes / 2}, -1);
}

/// The width and the height, as a float32 vector.
VARP extentOfImage(const VARP& blob) {
  return cast(joined({sizeNamed(blob, 'w'), sizeNamed(blob, 'h')}), DType::Float32);
}

/// [height, width, 1, 2]: the column and the row of each pixel.
VARP pixelPositions(const VARP& blob) {
  const auto along = [&](int64_t axis, int64_t trailing) {
    return cast(positionsAlong(blob, axis, trailing), DType::Float32);
  };
  return along(3, 2) * numbers({1, 0}, {2}) + along(2, 3) * numbers({0, 1}, {2});
}

/// [boxes, 2]: the width and the height of each box around a pixel.
VARP priorSizes(Layer& l) {
  constexpr size_t kMostPriors = 1024;
  const std::vector<double> least = l.reals(0);
  const std::vector<double> most = l.reals(1);
  const std::vector<double> ratios = l.reals(2);
  const bool flips = l.flag(7, true);
  if (least.size() * (ratios.size() + 1) > kMostPriors)
    fail<FileError>("it has too many boxes for each pixel");
  std::vector<double> sizes;
  for (size_t i = 0; i < least.size(); ++i) {
    sizes.insert(sizes.end(), 2, least[i]);
    if (i < most.size()) sizes.insert(sizes.end(), 2, std::sqrt(least[i] * most[i]));
    for (const double ratio : ratios) {
      const double wide = least[i] * std::sqrt(ratio);
      const double high = least[i] / std::sqrt(ratio);
      sizes.insert(sizes.end(), {wide, high});
      if (flips) sizes.insert(sizes.end(), {high, wide});
    }
  }
  return numbers(sizes, {std::ssize(sizes) / 2, 2});
}

/// A row of corners and a row of variances.
VARP priorBoxes(Layer& l) {
  const VARP& features = l.inputOfDims(0, 3);
  const auto given = [&](int id, double fallback) {
    return numbers({l.real(id, fallback), l.real(id + 1, fallback)}, {2});
  };
  l.skip({10, 12});
  const VARP image = l.real(9) == kUnset ? extentOfImage(l.input(1)) : given(9, 0);
  const bool roundsStepUp = l.flag(14);
  const VARP evenStep = image / extentOfImage(features);
  const VARP step = l.real(11, kUnset) != kUnset ? given(11, kUnset)
                    : roundsStepUp               ? ceil(evenStep)
                                                 : evenStep;
  const VARP centres = pixelPositions(features) * step + (l.flag(15) ? step - 1 : step) * l.real(13);
  VARP corners = cornersOf(centres / image, priorSizes(l) / image);
  if (l.flag(8)) corners = hardtanh(corners, 0, 1);
  return unsqueeze(flatten(stack({corners, zerosLike(corners) + variancesFrom(l, 3)}), 1), {0});
}

struct Candidates {
  /// Rows of six.
  VARP rows;
  /// For each, whether its score is high enough.
  VARP isKept;
};

VARP rowsOf(const VARP& classes, const VARP& scores, const VARP& corners) {
  const VARP labels = zerosLike(scores) + cast(classes + 1, DType::Float32);
  return reshape(concat({stack({labels, scores}, -1), corners}, -1), {-1, 6});
}

/// With `byClass`, only boxes of one class suppress each other.
VARP suppressed(const Candidates& candidates, bool byClass, double overlap,
                std::optional<int64_t> limit = {}) {
  const VARP corners = slice(candidates.rows, 1, 2);
  const VARP rows = take(candidates.rows, flatten(nonzero(flatten(candidates.isKept))));
  VARP boxes = slice(rows, 1, 2);
  // Each class moves to a place of its own.
  if (byClass) boxes = boxes + slice(rows, 1, 0, 1) * (amax(corners) - amin(corners));
  return unsqueeze(take(rows, nms(boxes, select(rows, 1, 1), overlap, limit)), {0});
}

VARP ssdDetections(Layer& l) {
  if (l.integer(0) == kUnset) fail<FileError>("MXNet's form of it is not supported");
  l.skip({5, 6, 7, 8});
  l.import().keepFixed(l.input(2));
  const auto quadruples = [](const VARP& x) { return chunk(reshape(x, {-1, 4}), 2, 1); };
  const VARP priors = reshape(l.input(2), {2, -1});
  const VARPS corners = quadruples(select(priors, 0, 0));
  const VARPS shifts = quadruples(flatten(l.input(0)) * select(priors, 0, 1));
  const VARP sizes = corners[1] - corners[0];
  const VARP boxes = cornersOf((corners[0] + corners[1]) / 2 + shifts[0] * sizes, exp(shifts[1]) * sizes);
  // Class 0 is the background.
  const VARP scores = transpose(slice(reshape(l.input(1), {-1, l.positive(0)}), 1, 1));
  const auto [best, places] = topkBy(scores, minimum(sizeOf(scores, 1), l.positive(2, 300)));
  const VARP rows = rowsOf(positionsAlong(best, 0, 1), best, take(boxes, places));
  return suppressed({rows, best > l.real(4, 0.5)}, true, l.real(1, 0.05), l.positive(3, 100));
}

VARP yoloDetections(Layer& l) {
  const int64_t fields = 5 + l.positive(0, 20);
  const int64_t count = l.positive(1, 5);
  const std::vector<double> anchors = l.reals(4);
  const std::vector<double> chosen = l.reals(5);
  const std::vector<double> strides = l.reals(6);
  if (strides.size() < l.inputs().size() || chosen.size() < l.inputs().size() * count)
    fail<FileError>("it needs a stride and ", count, " anchors for each input");
  VARPS parts;
  for (size_t level = 0; level < l.inputs().size(); ++level) {
    const VARP& x = l.inputOfDims(level, 3);
    std::vector<double> sizes;
    for (int64_t i = 0; i < count; ++i) {
      const double place = chosen[level * count + i];
      if (!(place >= 0 && 2 * place + 2 <= static_cast<double>(anchors.size())))
        fail<FileError>("it has no anchor ", place);
      const auto first = anchors.begin() + 2 * static_cast<int64_t>(place);
      sizes.insert(sizes.end(), first, first + 2);
    }
    const VARP cells = permute(reshaped(x, {count, fields, sizesOf(x, 2, 4)}), {2, 3, 0, 1});
    const VARPS field = split(cells, {2, 2, 1, fields - 5}, 3);
    const VARP extent = extentOfImage(x);
    const VARP corners = cornersOf((pixelPositions(x) + sigmoid(field[0])) / extent,
                                   exp(field[1]) * numbers(sizes, {count, 2}) / (extent * strides[level]));
    const auto [score, label] = maxAlong(field[3], 3);
    // ncnn's score is close to, but not quite, the product of the two sigmoids.
    parts.push_back(rowsOf(label, sigmoid(squeeze(field[2], {3}) - softplus(-score)), corners));
  }
  const VARP rows = concat(parts);
  return suppressed({rows, select(rows, 1, 1) >= l.real(2, 0.01)}, false, l.real(3, 0.45));
}

}  // namespace

LayerRows detectionLayers() {
  return {
      {"DetectionOutput", ssdDetections, "for one image at a time; not MXNet's form"},
      {"PriorBox", priorBoxes, "not MXNet's form"},
      {"Yolov3DetectionOutput", yoloDetections, "for one image at a time"},
  };
}

}  // namespace lz::ncnn_reader
