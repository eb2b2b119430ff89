// Crops, pads, turns and mirrors images.
#include <cstring>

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

Tensor newImage(int64_t height, int64_t width, int64_t channels) {
  if (height < 1 || width < 1 || height > kMaxImagePixels / width) {
    fail<ShapeError>("an image has from 1 to ", kMaxImagePixels, " pixels, not ", width, " x ", height);
  }
  return {DType::UInt8, {height, width, channels}};
}

Tensor cropRegion(const Tensor& image, Region region, uint8_t fill) {
  const Pixels from(image);
  if (region.top == 0 && region.left == 0 && region.height == from.height && region.width == from.width) {
    return image;
  }
  Tensor result = newImage(region.height, region.width, from.channels);
  uint8_t* to = bytesOf(result);
  std::memset(to, fill, result.bytes());
  const int64_t left = std::max<int64_t>(region.left, 0);
  const int64_t columns = std::min(region.left + region.width, from.width) - left;
  const int64_t bottom = std::min(region.top + region.height, from.height);
  for (int64_t y = std::max<int64_t>(region.top, 0); y < bottom && columns > 0; ++y) {
    std::memcpy(to + ((y - region.top) * region.width + left - region.left) * from.channels, from.at(y, left),
                columns * from.channels);
  }
  return result;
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
