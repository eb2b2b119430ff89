// JPEG and PNG, through libjpeg-turbo and libpng. Errors give the cause alone.
#pragma once

#include "lazulite/image.hpp"

namespace lz {

struct StoredImage {
  /// Grey or colour, as the file has it.
  Tensor pixels;
  /// EXIF's number for how the pixels lie, of which 1 is upright.
  int orientation = 1;
};

StoredImage decodeJpeg(std::span<const std::byte> bytes, int64_t leastSide);
StoredImage decodePng(std::span<const std::byte> bytes);
std::vector<std::byte> encodePng(const Tensor& image);

}  // namespace lz
