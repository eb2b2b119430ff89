#include "tests/backend/twin_source.hpp"

#include <algorithm>
#include <cmath>

#include "lazulite/ops/elementwise.hpp"

namespace lz {
namespace {

// Far more than the rounding errors of a graph's values.
constexpr double kClearance = 5e-5;

}  // namespace

Twin TwinSource::given(const naive::Array& values, DType dtype) {
  return {constant(Tensor::from(values.values(), values.shape()).to(dtype)), values};
}

Twin TwinSource::data(const Shape& shape, double spread, double center) {
  naive::Numbers values(elementCount(shape));
  for (double& value : values) {
    const auto number = static_cast<float>(center + spread * (static_cast<double>(random_()) * 0x1p-31 - 1));
    value = isCoarse ? static_cast<float>(BFloat16(number)) : number;
  }
  return given({shape, std::move(values)}, dtype);
}

Twin TwinSource::trained(Twin data) {
  data.lazy.fix(Kind::Parameter);
  return parameters.emplace_back(std::move(data));
}

Twin TwinSource::weight(const Shape& shape, double spread, double center) {
  const Twin twin = data(shape, spread, center);
  return oneIn(5) ? twin : trained(twin);
}

Twin TwinSource::filter(const Shape& shape, int64_t terms) {
  return weight(shape, std::sqrt(3 / static_cast<double>(terms + 1)));
}

Twin TwinSource::indices(const Shape& shape, int64_t size) {
  naive::Numbers values(elementCount(shape));
  for (double& value : values) value = static_cast<double>(below(2 * size) - size);
  return given({shape, std::move(values)}, DType::Int64);
}

double TwinSource::gapIn(const Twin& x, double wanted) {
  constexpr double kSteps = 1e5;
  std::vector<bool> isTaken(static_cast<size_t>(kSteps));
  for (const double value : x.exact.values()) {
    const double step = std::round((value - wanted) / (2 * kClearance));
    if (step >= 0 && step < kSteps) isTaken[static_cast<size_t>(step)] = true;
  }
  return wanted + 2 * kClearance *
                      static_cast<double>(std::find(isTaken.begin(), isTaken.end(), false) - isTaken.begin());
}

Twin TwinSource::withoutTies(const Twin& maxima) const {
  const naive::Array isClear = naive::Array(maxima.shape(), maxima.exact.leads()) > kClearance;
  if (!differentiates || std::ranges::count(isClear.values(), 0) == 0) return maxima;
  return both(std::multiplies<>(), maxima, given(stopGradient(isClear), dtype));
}

}  // namespace lz
