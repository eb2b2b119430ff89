// Reading a tensor between its elements: resizing, and sampling at given points.
#pragma once

#include <vector>

#include "lazulite/varp.hpp"

namespace lz {

enum class Interpolation : uint8_t { Nearest = 0, Linear = 1, Cubic = 2 };

/// Where element `i` of a resized axis lies in the input.
enum class Coordinates : uint8_t {
  /// (i + 0.5) / scale - 0.5
  HalfPixel = 0,
  /// The same, but 0 when the result has one element.
  HalfPixelOrZero = 1,
  /// The same, but centred where the scale gives no whole size.
  HalfPixelSymmetric = 2,
  /// The first and last elements of both coincide.
  AlignCorners = 3,
  /// i / scale
  Asymmetric = 4,
};

/// Which neighbour `Interpolation::Nearest` takes.
enum class Rounding : uint8_t { HalfUp = 0, HalfDown = 1, Floor = 2, Ceil = 3 };

/// The defaults are PyTorch's "nearest-exact", and its other modes without `align_corners`.
/// Its "nearest" is `Coordinates::Asymmetric` with `Rounding::Floor`.
struct ResizeOptions {
  Interpolation mode = Interpolation::Nearest;
  Coordinates coordinates = Coordinates::HalfPixel;
  Rounding rounding = Rounding::HalfUp;
  /// Widens the filter when shrinking.
  bool antialias = false;
  /// Drops the filter's taps outside the input and rescales the rest, in place of repeating the edge.
  bool excludeOutside = false;
  double cubicCoefficient = -0.75;
};

/// Resizes the last `size.size()` axes.
VARP resize(const VARP& x, const Ints& size, const ResizeOptions& options = {});
/// The same with the sizes in an int64 vector.
VARP resizeTo(const VARP& x, const VARP& size, const ResizeOptions& options = {});
/// Multiplies the sizes of the last `scales.size()` axes, rounding down. Coordinates use the scales as given.
VARP resizeBy(const VARP& x, const std::vector<double>& scales, const ResizeOptions& options = {});

/// What lies outside a sampled tensor.
enum class GridPadding : uint8_t { Zeros = 0, Border = 1, Reflection = 2 };

struct GridSampleOptions {
  Interpolation mode = Interpolation::Linear;
  GridPadding padding = GridPadding::Zeros;
  /// Whether -1 and 1 are the centres of the corner elements, and not their outer edges.
  bool alignCorners = false;
};

/// Samples `x` [N, C, spatial...] at the points of `grid` [N, result..., spatial axes], whose coordinates run
/// from -1 to 1 and name the last axis first. The result is [N, C, result...].
VARP gridSample(const VARP& x, const VARP& grid, const GridSampleOptions& options = {});

}  // namespace lz
