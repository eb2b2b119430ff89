#include "train/data/images/resize_filters.hpp"

#include <cmath>
#include <numbers>
#include <numeric>

namespace lz {
namespace {

double tent(double distance) { return std::max(1 - std::abs(distance), 0.0); }

/// Keys's cubic, whose slope at 1 is `a`.
double cubic(double distance, double a) {
  const double x = std::abs(distance);
  return x < 1 ? ((a + 2) * x - (a + 3)) * x * x + 1 : x < 2 ? (((x - 5) * x + 8) * x - 4) * a : 0;
}

double sinc(double x) { return x == 0 ? 1 : std::sin(std::numbers::pi * x) / (std::numbers::pi * x); }

/// OpenCV inverts the opposite ratio, whose rounding decides the pixels that lie on a border.
double stepInOpenCv(int64_t from, int64_t to) {
  return 1 / (static_cast<double>(to) / static_cast<double>(from));
}

template <typename Weigh>
int64_t weighRun(int64_t first, int64_t end, std::vector<double>& weights, const Weigh& weigh) {
  weights.clear();
  for (int64_t at = first; at < end; ++at) weights.push_back(weigh(static_cast<double>(at)));
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  for (double& weight : weights) weight /= total;
  return first;
}

int64_t antialiased(const AxisResizing& axis, double i, std::vector<double>& weights) {
  const bool isCubic = axis.sampling == Sampling::Bicubic;
  const double step = static_cast<double>(axis.from) / static_cast<double>(axis.to);
  const double stretch = std::max(step, 1.0);
  const double reach = (isCubic ? 2 : 1) * stretch;
  const double centre = (i + 0.5) * step;
  return weighRun(std::max<int64_t>(std::llround(centre - reach), 0),
                  std::min<int64_t>(std::llround(centre + reach), axis.from), weights, [&](double at) {
                    const double distance = (at + 0.5 - centre) / stretch;
                    return isCubic ? cubic(distance, -0.5) : tent(distance);
                  });
}

int64_t interpolated(const AxisResizing& axis, double i, std::vector<double>& weights) {
  const Sampling sampling = axis.sampling;
  const int64_t reach = sampling == Sampling::OpenCvLinear ? 1 : sampling == Sampling::OpenCvCubic ? 2 : 4;
  const double centre = static_cast<float>((i + 0.5) * stepInOpenCv(axis.from, axis.to) - 0.5);
  const auto next = static_cast<int64_t>(std::floor(centre)) + 1;
  return weighRun(next - reach, next + reach, weights, [&](double at) {
    const double distance = at - centre;
    return reach == 1   ? tent(distance)
           : reach == 2 ? cubic(distance, -0.75)
                        : sinc(distance) * sinc(distance / 4);
  });
}

int64_t byArea(const AxisResizing& axis, double i, std::vector<double>& weights) {
  const double step = stepInOpenCv(axis.from, axis.to);
  const double start = i * step;
  const auto first = static_cast<int64_t>(start);
  if (axis.bothShrink) {
    return weighRun(first, static_cast<int64_t>(std::ceil(start + step)), weights,
                    [&](double at) { return std::min(at + 1, start + step) - std::max(at, start); });
  }
  const double beyond = static_cast<float>(
      i + 1 -
      static_cast<double>(first + 1) * (static_cast<double>(axis.to) / static_cast<double>(axis.from)));
  const double share = beyond <= 0 ? 0 : beyond - std::floor(beyond);
  weights.assign({1 - share, share});
  return first;
}

}  // namespace

int64_t nearestInOpenCv(int64_t i, int64_t from, int64_t to) {
  return std::min(static_cast<int64_t>(static_cast<double>(i) * stepInOpenCv(from, to)), from - 1);
}

int64_t AxisResizing::weightsOf(int64_t i, std::vector<double>& weights) const {
  weights.assign(1, 1);
  if (from == to) return i;
  switch (sampling) {
    case Sampling::Nearest:
      return std::min((2 * i + 1) * from / (2 * to), from - 1);
    case Sampling::OpenCvNearest:
      return nearestInOpenCv(i, from, to);
    case Sampling::Bilinear:
    case Sampling::Bicubic:
      return antialiased(*this, static_cast<double>(i), weights);
    case Sampling::OpenCvArea:
      return byArea(*this, static_cast<double>(i), weights);
    default:
      return interpolated(*this, static_cast<double>(i), weights);
  }
}

}  // namespace lz
