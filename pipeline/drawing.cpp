// Draws the boxes and the masks of a result over its image.
#include <cmath>

#include "lazulite/ops/ordering.hpp"
#include "pipeline/tasks/detection.hpp"
#include "train/data/images/pixels.hpp"

namespace lz {
namespace pipelines {
namespace {

using Color = std::array<uint8_t, 3>;

/// Steps of the golden ratio around the colour wheel keep any few classes far apart.
Color colorOfClass(int64_t label) {
  const double hue = 6 * std::fmod(std::abs(static_cast<double>(label)) * 0.618034, 1.0);
  Color color{};
  for (int c = 0; c < 3; ++c) {
    const double away = std::abs(hue - 2 * c);
    color[c] = static_cast<uint8_t>(255 * std::clamp(2 - std::min(away, 6 - away), 0.0, 1.0));
  }
  return color;
}

class Canvas {
 public:
  explicit Canvas(const Tensor& image)
      : image_(withChannels(image, 3)),
        height_(image.shape()[0]),
        width_(image.shape()[1]),
        pixels_(bytesOf(image_)) {}

  const Tensor& image() const { return image_; }

  void draw(const Value& result, int depth) {
    if (depth > kMaxNesting) fail("the result nests more than ", kMaxNesting, " levels deep");
    if (result.kind() == Value::Kind::List) {
      for (const Value& each : result.list()) draw(each, depth + 1);
    } else if (!result.find("bbox").isNull()) {
      drawDetection(result);
    } else if (result.find("mask").kind() == Value::Kind::Tensor) {
      drawClasses(result["mask"].tensor());
    } else if (const Value& scores = result.find("scores");
               scores.kind() == Value::Kind::Tensor && scores.tensor().type().rank() == 3) {
      drawClasses(argmax(constant(scores.tensor()), 0).read());
    } else if (result.kind() == Value::Kind::Fields) {
      for (const auto& [name, each] : result.fields()) draw(each, depth + 1);
    }
  }

 private:
  void paint(int64_t y, int64_t x, const Color& color, bool isOpaque) {
    if (y < 0 || y >= height_ || x < 0 || x >= width_) return;
    uint8_t* pixel = pixels_ + (y * width_ + x) * 3;
    for (int c = 0; c < 3; ++c)
      pixel[c] = isOpaque ? color[c] : static_cast<uint8_t>((pixel[c] + color[c]) / 2);
  }

  /// Calls `visit(y, x, value)` where the mask is not 0.
  template <typename Visit>
  static void forMarked(const Tensor& mask, const Visit& visit) {
    if (mask.type().rank() != 2) fail<ShapeError>("a mask is [height, width], not ", mask.type());
    const Ints values = mask.toVector<int64_t>();
    for (int64_t i = 0; i < std::ssize(values); ++i) {
      if (values[i] != 0) visit(i / mask.shape()[1], i % mask.shape()[1], values[i]);
    }
  }

  /// Class 0 is the background, and stays as it is.
  void drawClasses(const Tensor& classes) {
    forMarked(classes, [&](int64_t y, int64_t x, int64_t label) { paint(y, x, colorOfClass(label), false); });
  }

  void drawDetection(const Value& detection) {
    const Settings fields(detection);
    const Color color = colorOfClass(fields.integer("label_id", 0, -kMaxImagePixels));
    if (fields.has("mask")) {
      const std::vector<float> origin =
          fields.has("mask_origin") ? fields.reals("mask_origin") : std::vector<float>(2);
      forMarked(detection["mask"].tensor(), [&](int64_t y, int64_t x, int64_t /*value*/) {
        paint(y + std::lround(origin.back()), x + std::lround(origin.front()), color, false);
      });
    }
    const Box box = boxOf(detection);
    const auto inside = [](float position, int64_t size) {
      return std::clamp<int64_t>(std::llround(position), 0, size - 1);
    };
    const int64_t left = inside(box[0], width_);
    const int64_t top = inside(box[1], height_);
    const int64_t right = inside(box[2], width_);
    const int64_t bottom = inside(box[3], height_);
    for (int64_t inset = 0; inset <= std::min(height_, width_) / 300; ++inset) {
      for (int64_t x = left; x <= right; ++x) {
        for (const int64_t y : {top + inset, bottom - inset}) paint(y, x, color, true);
      }
      for (int64_t y = top; y <= bottom; ++y) {
        for (const int64_t x : {left + inset, right - inset}) paint(y, x, color, true);
      }
    }
  }

  Tensor image_;
  int64_t height_;
  int64_t width_;
  uint8_t* pixels_;
};

}  // namespace
}  // namespace pipelines

Tensor drawResult(const Tensor& image, const pipelines::Value& result) {
  pipelines::Canvas canvas(pipelines::imageIn(image));
  canvas.draw(result, 0);
  return canvas.image();
}

}  // namespace lz
