// Resizes an image a row at a time, with torchvision's filters or with OpenCV's.
#pragma once

#include "train/data/images/pixels.hpp"

namespace lz {

/// The first three are `ImageFilter`'s. OpenCV's keep their width when they shrink an image, so they alias,
/// and a model that was trained on them expects that.
enum class Sampling : uint8_t {
  Nearest,
  Bilinear,
  Bicubic,
  OpenCvNearest,
  OpenCvLinear,
  OpenCvCubic,
  OpenCvArea,
  OpenCvLanczos,
};

inline Sampling samplingOf(ImageFilter filter) { return static_cast<Sampling>(filter); }

struct Resizing {
  /// The part of the source that is resized.
  Region region;
  int64_t height = 0;
  int64_t width = 0;
  Sampling sampling = Sampling::Bilinear;

  bool changesSize() const { return height != region.height || width != region.width; }
};

template <typename Pixel>
using RowSink = std::function<void(int64_t y, const Pixel* row)>;

/// Computes only `window` of the resized image, whose rows it hands over in order, counted from 0.
void resizeRows(const Pixels& from, const Resizing& resizing, Region window, const RowSink<uint8_t>& sink);
/// The same without rounding.
void resizeRows(const Pixels& from, const Resizing& resizing, Region window, const RowSink<float>& sink);

/// Which of `from` pixels OpenCV's nearest filter takes for pixel `i` of `to`.
int64_t nearestInOpenCv(int64_t i, int64_t from, int64_t to);

}  // namespace lz
