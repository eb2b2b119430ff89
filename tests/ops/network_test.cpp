// Exact results, errors and stable weights of the contraction, pooling, resampling and recurrent ops.
#include <gmock/gmock.h>

#include <cmath>

#include "lazulite/error.hpp"
#include "lazulite/executor.hpp"
#include "lazulite/grad.hpp"
#include "lazulite/ops/attention.hpp"
#include "lazulite/ops/conv.hpp"
#include "lazulite/ops/creation.hpp"
#include "lazulite/ops/elementwise.hpp"
#include "lazulite/ops/linalg.hpp"
#include "lazulite/ops/movement.hpp"
#include "lazulite/ops/pool.hpp"
#include "lazulite/ops/random.hpp"
#include "lazulite/ops/recurrent.hpp"
#include "lazulite/ops/reduction.hpp"
#include "lazulite/ops/resample.hpp"
#include "lazulite/ops/reshape.hpp"
#include "lazulite/random_state.hpp"
#include "tests/ops/refusal.hpp"

namespace lz::test {
namespace {

using Floats = std::vector<float>;
using Function = std::function<VARP(const VARPS&)>;

VARP noise(const Shape& shape) { return parameter(randomUniform(shape, -0.5, 0.5).read()); }

/// The largest difference, as a share of the largest expected magnitude.
double errorOf(const VARP& actual, const VARP& expected) {
  return (amax(abs(actual - expected)) / amax(abs(expected))).item<double>();
}

VARPS inFloat64(VARPS variables) {
  for (VARP& x : variables) x = cast(x, DType::Float64);
  return variables;
}

TEST(Network, StridedDepthwiseWeightGradientCountsTheTapsInside) {
  const VARP weight = noise({24, 1, 3, 3});
  const VARP y = conv(ones({1, 24, 6, 6}), weight, {}, {.stride = {2}, .padding = {1}, .groups = 24});
  const VARP expected = expand(constant(Floats{4, 6, 6, 6, 9, 9, 6, 9, 9}, {3, 3}), weight.shape());
  EXPECT_EQ(grad(sum(y), {weight})[0].toVector<float>(), expected.toVector<float>());
}

TEST(Network, ZeroPaddingBeforeAveragePoolingCounts) {
  const VARP y = averagePool(pad(buffer(ones({1, 1, 2, 2}).read()), {1, 1}, {1, 1}), {2, 2});
  EXPECT_EQ(y.toVector<float>(), Floats(4, 0.25F));
}

TEST(Network, AttentionDropoutUsesOneMaskInBothPasses) {
  manualSeed(1);
  // With equal scores and the identity as values, the result is the dropped weights.
  const VARP value = parameter(eye(16, 16).read());
  const VARP y = attention(zeros({64, 4}), zeros({16, 4}), value, {.dropout = 0.5});
  EXPECT_THAT(y.toVector<float>(), testing::Each(testing::AnyOf(0, testing::FloatEq(0.125F))));
  EXPECT_NEAR(mean(y).item<float>(), 1.0 / 16, 0.01);
  EXPECT_LT(errorOf(select(grad(sum(y), {value})[0], 1, 0), sum(y, {0})), 1e-6);
}

// Float64 does not reach the fused kernels, whose gradients nest through their decompositions.
TEST(Network, FusedKernelsHaveNestedGradients) {
  manualSeed(2);
  const auto check = [](const VARPS& x, const Function& f) {
    const auto nested = [&](const VARP& y) {
      VARP penalty = scalar(0.0);
      for (const VARP& gradient : grad(sum(y * y), x)) penalty = penalty + sum(gradient * gradient);
      return grad(penalty, x);
    };
    const VARPS actual = nested(f(x));
    const VARPS expected = nested(f(inFloat64(x)));
    for (size_t i = 0; i < x.size(); ++i) EXPECT_LT(errorOf(actual[i], expected[i]), 1e-4) << i;
  };
  check({noise({4, 5, 3}), noise({2, 6, 3}), noise({5, 6})},
        [](const VARPS& x) { return attention(x[0], x[1], x[1], {.mask = x[2], .causal = true}); });
  check({noise({3, 2, 4}), noise({16, 4}), noise({2, 4})}, [](const VARPS& x) {
    return recurrent(RecurrentCell::Lstm, x[0], {x[1], x[1]}, {.hidden = x[2], .cell = x[2]}).output;
  });
}

TEST(Network, PackedWeightsGiveTheSameResultsAndFollowWrites) {
  manualSeed(3);
  const auto check = [](const Shape& shape, const Shape& weightShape, const Function& f) {
    const VARP x = input(shape);
    const VARP weight = noise(weightShape);
    const VARP y = f({x, weight});
    const VARP dx = grad(sum(y * y), {x})[0];
    for (int run = 0; run < 6; ++run) {
      if (run == 3) weight.write(noise(weightShape).read());
      const VARP data = noise(shape);
      x.write(data.read());
      const VARP expected = f(inFloat64({data, weight}));
      EXPECT_LT(errorOf(y, expected), 1e-5) << toString(weightShape);
      EXPECT_LT(errorOf(dx, grad(sum(expected * expected), {data})[0]), 1e-5) << toString(weightShape);
    }
  };
  const auto convolution = [](int64_t groups) {
    return [=](const VARPS& x) { return conv(x[0], x[1], {}, {.padding = {1}, .groups = groups}); };
  };
  check({5, 450}, {77, 450}, [](const VARPS& x) { return linear(x[0], x[1]); });
  check({1, 5, 6, 6}, {21, 5, 3, 3}, convolution(1));
  check({1, 32, 28, 28}, {32, 32, 3, 3}, convolution(1));
  check({1, 12, 6, 6}, {12, 1, 3, 3}, convolution(12));
  check({1, 12, 6, 6}, {12, 4, 3, 3}, convolution(3));
  check({3, 2, 7}, {21, 7},
        [](const VARPS& x) { return recurrent(RecurrentCell::Gru, x[0], {x[1], x[1]}).output; });
}

TEST(Network, BFloat16PrecisionStaysCloseToFloat32) {
  manualSeed(4);
  const VARPS x = {noise({2, 16, 9, 9}), noise({32, 16, 3, 3}), noise({5, 7})};
  const auto results = [&](Precision precision) {
    const PrecisionScope scope(precision);
    const VARP y = linear(conv(x[0], x[1]), x[2]);
    return grad(sum(y * y), x);
  };
  const VARPS rounded = results(Precision::BFloat16);
  const VARPS exact = results(Precision::Float32);
  for (size_t i = 0; i < x.size(); ++i) EXPECT_LT(errorOf(rounded[i], exact[i]), 2e-2);
}

TEST(Network, BadArgumentsNameTheCause) {
  const VARP image = ones({8, 3, 5, 5});
  const VARP weight = ones({4, 3, 3, 3});
  const VARP matrix = ones({2, 3});
  expectRefusal("has 3 columns", [&] { return matmul(matrix, matrix); });
  expectRefusal("[4, 2]", [&] { return linear(matrix, ones({4, 2})); });
  expectRefusal("the input has 3 channels (shape [8, 3, 5, 5]) but the weight expects 64",
                [&] { return conv(image, ones({128, 64, 3, 3})); });
  expectRefusal("spans 7 elements", [&] { return conv(image, weight, {}, {.dilation = {3}}); });
  expectRefusal("stride", [&] { return conv(image, weight, {}, {.stride = {0}}); });
  expectRefusal("equal groups", [&] { return conv(image, ones({4, 1, 3, 3}), {}, {.groups = 3}); });
  expectRefusal("bias", [&] { return conv(image, weight, ones({3})); });
  expectRefusal("output padding",
                [&] { return convTranspose(image, ones({3, 2, 3, 3}), {}, {.outputPadding = {1}}); });
  expectRefusal("smaller than the kernel", [&] { return maxPool(image, {2, 2}, {.padding = {2}}); });
  expectRefusal("\"j\" has size 2", [&] { return einsum("ij,jk", {matrix, matrix}); });
  expectRefusal("only letters", [&] { return einsum("i1", {matrix}); });
  expectRefusal("\"k\" must occur", [&] { return einsum("ij->k", {matrix}); });
  expectRefusal("scale must be positive", [&] { return resizeBy(image, {NAN}); });
  expectRefusal("one coordinate for each", [&] { return gridSample(image, ones({8, 2, 2, 3})); });
  expectRefusal("not a multiple", [&] { return attention(image, ones({8, 2, 5, 5}), ones({8, 2, 5, 5})); });
  expectRefusal("mask", [&] { return attention(image, image, image, {.mask = matrix}); });
  expectRefusal("each pair", [&] { return rotary(matrix, matrix, matrix); });
  const RecurrentWeights weights{matrix, ones({2, 2})};
  expectRefusal("hidden weight",
                [&] { return recurrent(RecurrentCell::Gru, ones({4, 1, 3}), weights).output; });
  expectRefusal<IndexError>("length 5", [&] {
    return recurrent(RecurrentCell::Tanh, ones({4, 1, 3}), weights, {.lengths = full({1}, 5)}).output;
  });
}

}  // namespace
}  // namespace lz::test
