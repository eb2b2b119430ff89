// Seeded random graphs: the optimised plan must agree with the one that runs each op alone.
#include <gtest/gtest.h>
#include <cmath>
#include <random>

#include "lazulite/lazulite.hpp"

namespace lz {
namespace {

/// Builds the same graph for the same seed.
class RandomGraph {
 public:
  explicit RandomGraph(unsigned seed) : random_(seed) {
    constexpr std::array<int64_t, 9> kSizes = {1, 2, 3, 4, 6, 8, 17, 40, 130};
    Shape shape(1 + below(4));
    for (int64_t& size : shape) size = kSizes[below(shape.size() > 2 ? 7 : 9)];
    if (below(4) == 0) shape[below(shape.size())] = below(2) == 0 ? 300 : 5000;
    while (elementCount(shape) > 200000) shape.erase(std::max_element(shape.begin(), shape.end() - 1));
    values_.push_back(fresh(shape));
    for (size_t ops = 3 + below(14); ops > 0; --ops) values_.push_back(next(pick()));
  }

  /// Some values, and the gradients of their sum.
  VARPS results() {
    VARPS results = {values_.back(), pick()};
    const VARPS gradients = grad(mean(sin(results[0])) + mean(results[1]), parameters_);
    results.insert(results.end(), gradients.begin(), gradients.end());
    values_.clear();
    return results;
  }

 private:
  size_t below(size_t bound) { return random_() % bound; }
  int64_t axisOf(const VARP& x) { return static_cast<int64_t>(below(x.rank())); }
  VARP pick() { return values_[values_.size() - 1 - below(std::min<size_t>(values_.size(), 3))]; }

  VARP fresh(const Shape& shape) {
    std::vector<float> data(elementCount(shape));
    for (float& value : data) value = static_cast<float>(random_() % 20001) / 10000 - 1;
    return parameters_.emplace_back(parameter(data, shape));
  }

  /// An earlier value of the same shape, or else a new one that broadcasts to it.
  VARP partner(const VARP& x) {
    if (VARP other = values_[below(values_.size())]; other.shape() == x.shape()) return other;
    Shape shape = x.shape();
    for (int64_t& size : shape) size = below(2) == 0 ? 1 : size;
    return fresh({shape.begin() + axisOf(x), shape.end()});
  }

  Ints someAxes(const VARP& x) {
    Ints axes = {axisOf(x)};
    for (int64_t axis = 0; axis < x.rank(); ++axis) {
      if (axis != axes[0] && below(3) == 0) axes.push_back(axis);
    }
    return axes;
  }

  VARP regrouped(const VARP& x) {
    Shape shape = x.shape();
    const int64_t axis = axisOf(x);
    if (axis > 0 && below(2) == 0) return flatten(x, axis - 1, axis);
    if (x.rank() > 4 || shape[axis] % 2 != 0) return reshape(x, {shape.rbegin(), shape.rend()});
    shape[axis] /= 2;
    shape.insert(shape.begin() + axis + static_cast<int64_t>(below(2)), 2);
    return reshape(x, shape);
  }

  VARP contracted(const VARP& x) {
    const auto width = static_cast<int64_t>(2 + below(20));
    if (x.count() > 20000) return x;
    if (x.rank() != 4) return linear(x, fresh({width, x.size(-1)}) / x.size(-1), fresh({width}));
    if (x.size(1) > 40) return x;
    const VARP y = conv(x, fresh({width, x.size(1), 3, 3}), {}, {.padding = {1}}) / (3 * x.size(1));
    const VARP variance = buffer(Tensor::from(std::vector<float>(width, 2), {width}));
    return batchNorm(y, buffer(Tensor::zeros(variance.type())), variance, fresh({width}), fresh({width}));
  }

  VARP next(const VARP& x) {
    const VARP other = partner(x);
    const Ints axes = someAxes(x);
    const int64_t axis = axisOf(x);
    switch (below(19)) {
      case 0:
        return x + other;
      case 1:
        return x * other;
      case 2:
        return other - x * 0.5;
      case 3:
        return tanh(x);
      case 4:
        return where(parameters_[0].shape() == x.shape() ? parameters_[0] > 0 : other < 100, x, other);
      case 5:
        return mean(x, axes, true);
      case 6:
        return x - mean(x, axes, true);
      case 7:
        return x * rsqrt(mean(x * x, axes, true) + 1);
      case 8:
        return softmax(x, axis);
      case 9:
        return transpose(x, axis, axes[0]);
      case 10:
        return regrouped(x);
      case 11:
        return contracted(x);
      case 12:
        return x.count() > 50000 ? x : concat({x, expand(other, x.shape())}, axis);
      case 13:
        return slice(x, axis, 0, {}, 2);
      case 14:
        return cast(sin(cast(x, DType::Float64)), DType::Float32);
      case 15:
      case 16:
        return slice(x, axis, x.size(axis) / 3, x.size(axis) - x.size(axis) / 2);
      case 17:
        return x.rank() > 1 ? select(x, axis, -1) : x;
      default:
        return x.rank() > std::ssize(axes) ? logSumExp(x, axes) : x;
    }
  }

  std::mt19937 random_;
  VARPS values_;
  VARPS parameters_;
};

std::vector<Tensor> seededResultsOn(const std::shared_ptr<Executor>& executor, unsigned seed) {
  const ExecutorScope scope(executor);
  return read(RandomGraph(seed).results());
}

TEST(RandomGraphs, OptimisedPlansAgreeWithPlainOnes) {
  const auto plain = std::make_shared<Executor>(ExecutorOptions{.threads = 1, .optimize = false});
  const auto optimised = std::make_shared<Executor>();
  for (unsigned seed = 0; seed < 400; ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    optimised->setThreads(1 + static_cast<int>(seed % 3));
    const std::vector<Tensor> expected = seededResultsOn(plain, seed);
    const std::vector<Tensor> actual = seededResultsOn(optimised, seed);
    for (size_t i = 0; i < expected.size(); ++i) {
      const std::span<const float> want = expected[i].values<float>();
      const std::span<const float> got = actual[i].values<float>();
      ASSERT_EQ(actual[i].shape(), expected[i].shape());
      float largest = 0;
      float error = 0;
      for (size_t k = 0; k < want.size(); ++k) {
        largest = std::max(largest, std::abs(want[k]));
        error = std::isfinite(got[k]) ? std::max(error, std::abs(got[k] - want[k])) : INFINITY;
      }
      ASSERT_LE(error, 2e-4 * largest + 2e-7) << "result " << i;
    }
  }
}

}  // namespace
}  // namespace lz
