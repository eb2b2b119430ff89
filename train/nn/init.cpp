// Initialisers.
#include "lazulite/nn/init.hpp"

#include <cmath>
#include <numbers>
#include <numeric>

#include "core/message.hpp"
#include "lazulite/ops/creation.hpp"
#include "lazulite/ops/random.hpp"

namespace lz::init {
namespace {

double fanOf(const VARP& x, Fan fan) {
  Shape shape = x.shape();
  if (shape.size() < 2) fail<ShapeError>("this initialiser needs at least 2 axes, not shape ", shape);
  shape.erase(shape.begin() + (fan == Fan::In ? 0 : 1));
  return static_cast<double>(std::max<int64_t>(elementCount(shape), 1));
}

double xavierDeviation(const VARP& x, double gain) {
  return gain * std::sqrt(2 / (fanOf(x, Fan::In) + fanOf(x, Fan::Out)));
}

void uniformWithDeviation(const VARP& x, double deviation) {
  uniform(x, -std::numbers::sqrt3 * deviation, std::numbers::sqrt3 * deviation);
}

/// The point of [low, high] below which lies `share` of a standard normal's mass in that interval.
double truncatedQuantile(double share, double low, double high) {
  // erfc is exact far into the positive tail, so an interval on the negative side is mirrored.
  const bool mirrored = high < 0;
  if (mirrored) std::tie(low, high) = std::pair(-high, -low);
  const auto above = [](double z) { return std::erfc(z / std::numbers::sqrt2); };
  const double target = std::lerp(above(low), above(high), share);
  constexpr double kNoMassPast = 40;
  low = std::max(low, -kNoMassPast);
  high = std::min(high, std::max(low, kNoMassPast));
  for (int halving = 0; halving < 48; ++halving) {
    const double middle = (low + high) / 2;
    (above(middle) > target ? low : high) = middle;
  }
  return mirrored ? -low : low;
}

}  // namespace

double gain(std::string_view activation, double slope) {
  for (const char* linear : {"linear", "sigmoid", "conv1d", "conv2d", "conv3d", "conv_transpose1d",
                             "conv_transpose2d", "conv_transpose3d"}) {
    if (activation == linear) return 1;
  }
  if (activation == "tanh") return 5.0 / 3;
  if (activation == "relu") return std::numbers::sqrt2;
  if (activation == "leaky_relu") return std::sqrt(2 / (1 + slope * slope));
  if (activation == "selu") return 0.75;
  fail("gain: unknown activation \"", activation, "\"; try linear, sigmoid, tanh, relu, leaky_relu or selu");
}

void constant(const VARP& x, Scalar value) { x.write(full(x.shape(), value, x.dtype()).read()); }

void uniform(const VARP& x, double low, double high) {
  x.write(randomUniform(x.shape(), low, high, x.dtype()).read());
}

void normal(const VARP& x, double mean, double deviation) {
  x.write(randomNormal(x.shape(), mean, deviation, x.dtype()).read());
}

void truncatedNormal(const VARP& x, double mean, double deviation, double low, double high) {
  if (!(low < high && deviation > 0)) fail("truncatedNormal: it needs low < high and a deviation above 0");
  // A draw inside the bounds already has the wanted distribution, so only the others are drawn again.
  Tensor values = randomNormal(x.shape(), mean, deviation, DType::Float64).read();
  std::vector<double*> outside;
  for (double& value : values.mutableValues<double>()) {
    if (value < low || value > high) outside.push_back(&value);
  }
  const auto shares = randomUniform({std::ssize(outside)}, 0, 1, DType::Float64).toVector<double>();
  for (size_t i = 0; i < outside.size(); ++i) {
    const double z = truncatedQuantile(shares[i], (low - mean) / deviation, (high - mean) / deviation);
    *outside[i] = std::clamp(mean + deviation * z, low, high);
  }
  x.write(values.to(x.dtype()));
}

void xavierUniform(const VARP& x, double gain) { uniformWithDeviation(x, xavierDeviation(x, gain)); }

void xavierNormal(const VARP& x, double gain) { normal(x, 0, xavierDeviation(x, gain)); }

void kaimingUniform(const VARP& x, Fan fan, double gain) {
  uniformWithDeviation(x, gain / std::sqrt(fanOf(x, fan)));
}

void kaimingNormal(const VARP& x, Fan fan, double gain) { normal(x, 0, gain / std::sqrt(fanOf(x, fan))); }

void orthogonal(const VARP& x, double gain) {
  const auto columns = static_cast<int64_t>(fanOf(x, Fan::In));
  const int64_t rows = x.size(0);
  if (x.count() == 0) return;
  const auto [count, length] = std::minmax(rows, columns);
  // Gram-Schmidt on normal vectors gives a uniformly distributed orthonormal set.
  std::vector<double> basis = randomNormal({count, length}, 0, 1, DType::Float64).toVector<double>();
  std::vector<double> values(basis.size());
  for (int64_t i = 0; i < count; ++i) {
    double* vector = &basis[i * length];
    for (int64_t j = 0; j < i; ++j) {
      const double* earlier = &basis[j * length];
      const double overlap = std::transform_reduce(vector, vector + length, earlier, 0.0);
      for (int64_t k = 0; k < length; ++k) vector[k] -= overlap * earlier[k];
    }
    const double norm = std::sqrt(std::transform_reduce(vector, vector + length, vector, 0.0));
    for (int64_t k = 0; k < length; ++k) {
      vector[k] /= norm;
      values[rows <= columns ? i * columns + k : k * columns + i] = gain * vector[k];
    }
  }
  x.write(Tensor::from(values, x.shape()).to(x.dtype()));
}

void identity(const VARP& x) {
  if (x.rank() != 2) fail<ShapeError>("identity: it needs a matrix, not shape ", x.shape());
  x.write(eye(x.size(0), x.size(1), x.dtype()).read());
}

}  // namespace lz::init
