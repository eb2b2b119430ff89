// Works out where each resized element lies, and the weights of its neighbours.
#include "core/resize_filter.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "lazulite/ops/resample.hpp"

namespace lz {
namespace {

struct Axis {
  double input;
  double output;
  /// The output's size before it was rounded down.
  double exactOutput;
  Coordinates coordinates;
  /// Whether the corners are aligned over `exactOutput`, as ONNX has it.
  bool fractionalCorners;

  double positionOf(double i) const {
    const double centred = (i + 0.5) * input / exactOutput - 0.5;
    switch (coordinates) {
      case Coordinates::HalfPixel:
        return centred;
      case Coordinates::HalfPixelOrZero:
        return output > 1 ? centred : 0;
      case Coordinates::HalfPixelSymmetric:
        return centred + input / 2 * (1 - output / exactOutput);
      case Coordinates::AlignCorners:
        return output > 1 ? i * (input - 1) / ((fractionalCorners ? exactOutput : output) - 1) : 0;
      case Coordinates::Asymmetric:
        break;
    }
    return i * input / exactOutput;
  }

  double nearest(double i, Rounding rounding) const {
    // PyTorch's two modes round in float32, which decides the side of an element that falls on a boundary.
    const auto step = static_cast<float>(input / exactOutput);
    const double position = positionOf(i);
    switch (rounding) {
      case Rounding::HalfUp:
        return std::floor(coordinates == Coordinates::HalfPixel && output < kExactInFloat
                              ? static_cast<float>((i + 0.5) * step)
                              : position + 0.5);
      case Rounding::Floor:
        return std::floor(coordinates == Coordinates::Asymmetric && output < kExactInFloat
                              ? static_cast<float>(i * step)
                              : position);
      case Rounding::HalfDown:
        return std::ceil(position - 0.5);
      case Rounding::Ceil:
        break;
    }
    return std::ceil(position);
  }

  static constexpr double kExactInFloat = 1 << 22;
};

// Keys' cubic convolution kernel.
double cubic(double distance, double a) {
  if (distance <= 1) return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
  return distance < 2 ? a * (((distance - 5) * distance + 8) * distance - 4) : 0;
}

}  // namespace

ResizeFilter resizeFilter(const Attributes& attributes, int64_t inputSize, int64_t outputSize) {
  const auto input = static_cast<double>(inputSize);
  const auto output = static_cast<double>(outputSize);
  const Axis axis{input, output, attributes.has("scale") ? input * attributes.real("scale") : output,
                  static_cast<Coordinates>(attributes.integer("coordinates")),
                  attributes.flag("fractional_corners")};
  const auto mode = static_cast<Interpolation>(attributes.integer("mode"));
  const auto rounding = static_cast<Rounding>(attributes.integer("rounding"));
  const double coefficient = attributes.real("cubic_coefficient");
  const bool excludeOutside = attributes.flag("exclude_outside");
  const double widening = attributes.flag("antialias") ? std::max(1.0, input / axis.exactOutput) : 1;
  const double radius = (mode == Interpolation::Cubic ? 2 : 1) * widening;
  // Unlike `std::clamp`, this lets no NaN through. Aligned corners can give one, or an infinity.
  const auto within = [&](double position, double margin) {
    return std::fmin(std::fmax(position, -margin), input - 1 + margin);
  };
  const auto inside = [&](double source) { return static_cast<int64_t>(within(source, 0)); };

  ResizeFilter filter;
  std::vector<ResizeFilter::Entry>& entries = filter.entries;
  const auto addNeighbours = [&](double position) {
    const int64_t first = std::ssize(entries);
    double total = 0;
    for (auto i = static_cast<int64_t>(std::ceil(position - radius));
         static_cast<double>(i) < position + radius; ++i) {
      const double distance = std::abs(static_cast<double>(i) - position) / widening;
      const double weight = mode == Interpolation::Cubic ? cubic(distance, coefficient) : 1 - distance;
      const int64_t source = inside(static_cast<double>(i));
      if (weight == 0 || (excludeOutside && source != i)) continue;
      if (std::ssize(entries) == first || entries.back().source != source) entries.push_back({source});
      entries.back().weight += weight;
      total += weight;
    }
    for (int64_t i = first; i < std::ssize(entries); ++i) entries[i].weight /= total;
  };
  for (int64_t i = 0; i < outputSize; ++i) {
    if (mode == Interpolation::Nearest) {
      entries.push_back({inside(axis.nearest(static_cast<double>(i), rounding)), 1});
    } else {
      addNeighbours(within(axis.positionOf(static_cast<double>(i)), radius + 1));
    }
    filter.starts.push_back(std::ssize(entries));
  }
  return filter;
}

ResizeFilter ResizeFilter::transposed(int64_t sources) const {
  ResizeFilter result{Ints(sources + 1), std::vector<Entry>(entries.size())};
  for (const Entry& entry : entries) ++result.starts[entry.source + 1];
  std::partial_sum(result.starts.begin(), result.starts.end(), result.starts.begin());
  Ints next = result.starts;
  for (int64_t target = 0; target + 1 < std::ssize(starts); ++target) {
    for (int64_t i = starts[target]; i < starts[target + 1]; ++i) {
      result.entries[next[entries[i].source]++] = {target, entries[i].weight};
    }
  }
  return result;
}

}  // namespace lz
