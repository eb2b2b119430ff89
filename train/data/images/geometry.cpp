// Checks, makes, turns and mirrors images.
#include "core/message.hpp"
#include "train/data/images/pixels.hpp"

namespace lz {

Pixels::Pixels(const Tensor& image) {
  const Shape& shape = image.shape();
  if (image.dtype() != DType::UInt8 || shape.size() != 3 || image.count() == 0 ||
      (shape[2] != 1 && shape[2] != 3)) {
    fail<ShapeError>("a transform needs an image, uint8[height, width, 1 or 3], but got ", image.type(),
                     "; converting to a tensor and normalising come last");
  }
  data = image.values<uint8_t>().data();
  height = shape[0];
  width = shape[1];
  channels = shape[2];
}

void requireImageSize(int64_t height, int64_t width) {
  if (height < 1 || width < 1 || height > kMaxImagePixels / width) {
    fail<ShapeError>("an image has from 1 to ", kMaxImagePixels, " pixels, not ", width, " x ", height);
  }
}

Tensor newImage(int64_t height, int64_t width, int64_t channels) {
  requireImageSize(height, width);
  return {DType::UInt8, {height, width, channels}};
}

Tensor reorient(const Tensor& image, Orientation orientation) {
  const Pixels from(image);
  if (!orientation.mirrorsColumns && !orientation.mirrorsRows && !orientation.transposes) return image;
  const uint8_t* corner =
      from.at(orientation.mirrorsRows ? from.height - 1 : 0, orientation.mirrorsColumns ? from.width - 1 : 0);
  int64_t down = (orientation.mirrorsRows ? -1 : 1) * from.width * from.channels;
  int64_t across = (orientation.mirrorsColumns ? -1 : 1) * from.channels;
  int64_t height = from.height;
  int64_t width = from.width;
  if (orientation.transposes) {
    std::swap(down, across);
    std::swap(height, width);
  }
  Tensor result = newImage(height, width, from.channels);
  uint8_t* to = bytesOf(result);
  for (int64_t y = 0; y < height; ++y) {
    for (int64_t x = 0; x < width; ++x) {
      for (int64_t c = 0; c < from.channels; ++c) *to++ = corner[y * down + x * across + c];
    }
  }
  return result;
}

}  // namespace lz
