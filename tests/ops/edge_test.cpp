// Exact results and errors at the edges of the array and element-wise ops.
#include <gmock/gmock.h>

#include <cmath>

#include "lazulite/error.hpp"
#include "lazulite/executor.hpp"
#include "lazulite/grad.hpp"
#include "lazulite/ops/activation.hpp"
#include "lazulite/ops/creation.hpp"
#include "lazulite/ops/indexing.hpp"
#include "lazulite/ops/losses.hpp"
#include "lazulite/ops/movement.hpp"
#include "lazulite/ops/normalization.hpp"
#include "lazulite/ops/ordering.hpp"
#include "lazulite/ops/random.hpp"
#include "lazulite/ops/reduction.hpp"
#include "lazulite/random_state.hpp"
#include "tests/ops/naive.hpp"
#include "tests/ops/refusal.hpp"

namespace lz::test {
namespace {

using Floats = std::vector<float>;

VARP trained(const Floats& values) { return parameter(values, {std::ssize(values)}); }
VARP longs(const Ints& values) { return buffer(Tensor::from(values, {std::ssize(values)})); }
Floats gradientOfSum(const VARP& y, const VARP& x) { return grad(sum(y), {x})[0].toVector<float>(); }

TEST(Edge, PowersHaveFiniteGradientsAtZero) {
  const VARP x = trained({0});
  EXPECT_EQ(gradientOfSum(pow(x, 2), x), Floats{0});
  EXPECT_EQ(gradientOfSum(pow(x, trained({2})), x), Floats{0});
  EXPECT_EQ(gradientOfSum(pow(x, 0), x), Floats{0});
  EXPECT_EQ(gradientOfSum(vectorNorm(x), x), Floats{0});
}

TEST(Edge, GradientOfAStridedSliceSkipsElements) {
  const VARP x = trained({1, 2, 3, 4, 5});
  EXPECT_EQ(gradientOfSum(index(x, {Slice{.step = 2}}), x), (Floats{1, 0, 1, 0, 1}));
}

TEST(Edge, LayerNormSurvivesALargeMean) {
  EXPECT_THAT(layerNorm(trained({40000, 40001, 40002, 40003}), 1).toVector<float>(),
              testing::Pointwise(testing::FloatNear(1e-4F), Floats{-1.3416F, -0.4472F, 0.4472F, 1.3416F}));
}

TEST(Edge, SigmoidSaturates) {
  const Floats y = sigmoid(trained({-90, 90})).toVector<float>();
  EXPECT_NEAR(y[0], 0, 1e-30);
  EXPECT_EQ(y[1], 1);
}

TEST(Edge, FunctionsKeepTheirRelativePrecisionNearZero) {
  const VARP x = trained({1e-10F});
  for (const VARP& y : {expm1(x), log1p(x), tanh(x), sin(x), sinh(x), asinh(x), atanh(x), -elu(-x)}) {
    EXPECT_NEAR(y.item<float>(), 1e-10, 1e-15) << y.expr().opName();
  }
  EXPECT_NEAR(erf(x).item<float>(), std::erf(1e-10), 1e-15);
  EXPECT_NEAR(sigmoid(trained({-40})).item<float>() / std::exp(-40), 1, 1e-5);
}

TEST(Edge, InfiniteBoundsClipNothing) {
  const Floats values{-HUGE_VALF, -3e38F, 0, 3e38F, HUGE_VALF};
  EXPECT_EQ(clip(trained(values), -kInfinity, kInfinity).toVector<float>(), values);
}

TEST(Edge, GradientsAtKinksFollowPyTorch) {
  const VARP x = trained({0, 6});
  EXPECT_EQ(gradientOfSum(relu6(x), x), (Floats{0, 0}));
  EXPECT_EQ(gradientOfSum(clip(x, 0, 6), x), (Floats{1, 1}));
  EXPECT_EQ(gradientOfSum(abs(x), x), (Floats{0, 1}));
  EXPECT_EQ(gradientOfSum(maximum(x, trained({0, 7})), x), (Floats{0.5, 0}));
  EXPECT_EQ(gradientOfSum(binaryCrossEntropyWithLogits(x - stopGradient(x), trained({1, 0})), x),
            (Floats{-0.25, 0.25}));
}

TEST(Edge, Int64KeepsEveryBit) {
  constexpr int64_t kOdd = (int64_t{1} << 62) + 1;
  const VARP x = longs({kOdd, kOdd - 1});
  EXPECT_EQ((x + kOdd).toVector<int64_t>(), (Ints{INT64_MIN + 2, INT64_MIN + 1}));
  EXPECT_EQ(equal(x, kOdd).toVector<int64_t>(), (Ints{1, 0}));
  EXPECT_EQ(floorDivide(x, 3).toVector<int64_t>(), (Ints{kOdd / 3, (kOdd - 1) / 3}));
  EXPECT_EQ(amin(x).item<int64_t>(), kOdd - 1);
  EXPECT_EQ(argmin(x).item<int64_t>(), 1);
  EXPECT_EQ(pad(x, {1}, {-2}, PadMode::Constant, -kOdd).item<int64_t>(), -kOdd);
  EXPECT_EQ(floorDivide(longs({INT64_MIN}), -1).item<int64_t>(), INT64_MIN);
}

TEST(Edge, ThePaddingRowOfAnEmbeddingGetsNoGradient) {
  const VARP weight = parameter(Floats{1, 2, 3}, {3, 1});
  EXPECT_EQ(gradientOfSum(embedding(longs({0, 1, 1, 2, 2}), weight, 1), weight), (Floats{1, 0, 2}));
}

TEST(Edge, IgnoredLabelsGiveNoGradientEvenWhenAllAre) {
  const VARP logits = parameter(Floats{1, 2}, {1, 2});
  EXPECT_EQ(gradientOfSum(crossEntropy(logits, longs({-100})), logits), (Floats{0, 0}));
}

TEST(Edge, AnIndexOutOfRangeIsNamed) {
  const VARP x = ones({2, 3});
  const VARP beyond = constant(Ints{0, 7}, {1, 2});
  expectRefusal<IndexError>("label 3", [&] { return crossEntropy(x, longs({0, 3})); });
  expectRefusal<IndexError>("label -1", [&] { return nllLoss(x, longs({-1, 0})); });
  expectRefusal<IndexError>("label 4", [&] { return oneHot(longs({4}), 4); });
  expectRefusal<IndexError>("index 7", [&] { return gather(x, 1, beyond); });
  expectRefusal<IndexError>("index 7", [&] { return scatter(x, 1, beyond, 1); });
  expectRefusal<IndexError>("index -3", [&] { return take(x, longs({-3})); });
  expectRefusal<IndexError>("index -1", [&] { return embedding(longs({-1}), x); });
  expectRefusal<IndexError>("index 2", [&] { return select(x, 0, 2); });
  expectRefusal<IndexError>("index 3", [&] { return index(x, {longs({0}), longs({3})}); });
  expectRefusal<IndexError>("index 2", [&] { return indexPut(x, {longs({2})}, 1); });
  expectRefusal<IndexError>("index 0", [&] { return take(ones({0, 2}), longs({0})); });
  expectRefusal<IndexError>("label 5",
                            [&] { return ctcLoss(ones({2, 1, 3}), longs({5}), longs({2}), longs({1})); });
  expectRefusal<IndexError>("length 3",
                            [&] { return ctcLoss(ones({2, 1, 3}), longs({1}), longs({3}), longs({1})); });
}

TEST(Edge, BadArgumentsNameTheCause) {
  const VARP x = ones({2, 3});
  expectRefusal<ShapeError>("part 1 has shape [2, 4]", [&] { return concat({x, ones({2, 4})}); });
  expectRefusal<ShapeError>("do not add up", [&] { return split(x, {1, 1}, 1)[0]; });
  expectRefusal<ShapeError>("step", [&] { return slice(x, 0, 0, 1, 0); });
  expectRefusal<ShapeError>("at least 4", [&] { return pad(x, {3}, {0}, PadMode::Reflect); });
  expectRefusal<ShapeError>("crops more", [&] { return pad(x, {-2}, {-2}); });
  expectRefusal<ShapeError>("cannot take 4", [&] { return topk(x, 4).values; });
  expectRefusal<ShapeError>("no element", [&] { return argmax(ones({0})); });
  expectRefusal<ShapeError>("labels of shape [2]", [&] { return crossEntropy(x, longs({0, 1, 2})); });
  expectRefusal<ShapeError>("cast labels to int64", [&] { return crossEntropy(x, ones({2})); });
  expectRefusal<ShapeError>("the target [2, 1]", [&] { return mseLoss(x, ones({2, 1})); });
  expectRefusal<TypeError>("must be integers", [&] { return take(x, ones({1})); });
  expectRefusal<IndexError>("names 3 axes", [&] { return index(x, {0, 0, 0}); });
  expectRefusal<IndexError>("mask of shape [3]", [&] { return index(x, {ones({3}, DType::Bool)}); });
  expectRefusal<Error>("not 1.5", [&] { return dropout(x, 1.5); });
  expectRefusal<Error>("int8 cannot hold 299", [&] { return randomIntegers({1}, 0, 300, DType::Int8); });
}

Floats drawnOn(int threads, uint64_t seed) {
  const ExecutorScope scope(std::make_shared<Executor>(ExecutorOptions{.threads = threads}));
  manualSeed(seed);
  const Shape shape{100003};
  return concat({randomUniform(shape), randomNormal(shape), dropout(ones(shape))}).toVector<float>();
}

TEST(Random, DependsOnTheSeedButNotOnTheThreadCount) {
  EXPECT_TRUE(drawnOn(1, 5) == drawnOn(3, 5));
  EXPECT_FALSE(drawnOn(1, 5) == drawnOn(1, 6));
}

TEST(Random, NeighboursAndSuccessiveDrawsAreUncorrelated) {
  manualSeed(0);
  const VARP first = randomUniform({1 << 18}) - 0.5;
  const VARP second = randomUniform({1 << 18}) - 0.5;
  for (const VARP& other : {second, roll(first, {1}), roll(first, {16}), roll(first, {1 << 14})}) {
    EXPECT_NEAR(12 * mean(first * other).item<float>(), 0, 0.01);
  }
}

TEST(Random, DropoutUsesOneMaskInBothPasses) {
  const VARP x = trained(Floats(1000, 1));
  const VARP y = dropout(x, 0.5);
  EXPECT_EQ(gradientOfSum(y, x), y.toVector<float>());
  EXPECT_NE(dropout(x, 0.5).toVector<float>(), y.toVector<float>());
}

}  // namespace
}  // namespace lz::test
