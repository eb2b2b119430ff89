#include "pipeline/tasks/placement.hpp"

#include "pipeline/settings.hpp"
#include "train/data/images/pixels.hpp"

namespace lz::pipelines {

Placement Placement::of(const Value& prepared) {
  const Value& metas = prepared["img_metas"];
  const auto item = [&](const char* key, size_t index, const Value& fallback) {
    if (metas.find(key).isNull() && !fallback.isNull()) return fallback;
    const List& items = metas[key].list();
    if (index >= items.size()) fail("\"", key, "\" has only ", items.size(), " numbers");
    return items[index];
  };
  // Shapes are [1, height, width, channels], and pairs have x first.
  const auto axis = [&](size_t inShapes, size_t inPairs) {
    const int64_t size = item("ori_shape", inShapes, {}).integer();
    const int64_t resized = item("img_shape", inShapes, size).integer();
    return AxisPlacement{size, resized, item("pad_shape", inShapes, resized).integer(),
                         item("scale_factor", inPairs, 1).real(), item("origin", inPairs, 0).real()};
  };
  const Placement placement{axis(2, 0), axis(1, 1)};
  requireImageSize(placement.y.size, placement.x.size);
  return placement;
}

Fields Placement::metas(int64_t channels) const {
  return {{"ori_shape", List{1, y.size, x.size, channels}},
          {"img_shape", List{1, y.resized, x.resized, channels}},
          {"pad_shape", List{1, y.padded, x.padded, channels}},
          {"scale_factor", List{x.scale, y.scale, x.scale, y.scale}},
          {"origin", List{x.origin, y.origin}}};
}

Tensor imageIn(const Value& sample) {
  const Value& given = sample.kind() == Value::Kind::Fields ? sample["ori_img"] : sample;
  if (given.kind() == Value::Kind::Tensor && given.tensor().dtype() == DType::UInt8 &&
      given.tensor().count() > 0) {
    const Tensor& image = given.tensor();
    const Shape& shape = image.shape();
    if (shape.size() == 2) return image.reshaped({shape[0], shape[1], 1});
    if (shape.size() == 3 && (shape[2] == 1 || shape[2] == 3)) return image;
  }
  fail<ShapeError>("expected an image, uint8[height, width, 1 or 3], but got ", given.description());
}

}  // namespace lz::pipelines
