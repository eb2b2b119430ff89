// What the passes promise, seen in the kernels that run and the memory that they use.
#include <gmock/gmock.h>
#include <cmath>

#include "lazulite/inspect.hpp"
#include "lazulite/lazulite.hpp"
#include "tests/backend/random_weight.hpp"

namespace lz {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
using testing::UnorderedElementsAre;

VARP data(const Shape& shape) { return constant(randomNormal(shape).read()); }

std::vector<std::string> kernelsOf(const VARP& result) {
  const Profiler profiler;
  result.read();
  std::vector<std::string> kernels;
  for (const ProfileRow& row : profiler.rows()) kernels.insert(kernels.end(), row.calls, row.op);
  return kernels;
}

TEST(Planning, AnElementwiseChainWithARepeatedTermIsOneKernel) {
  const VARP x = data({7, 9});
  const VARP y = sum(exp(x) - exp(x) / data({9}), {0});
  EXPECT_THAT(kernelsOf(y), ElementsAre("exp+divide+subtract+sum"));
}

TEST(Planning, TheTemporariesOfAnExpressionAreNotStored) {
  const VARP x = data({1000});
  const VARP held = x * 2;
  Executor::global()->clearCache();
  const int64_t before = Executor::global()->statistics().systemAllocations;
  tanh(exp(held) + x).read();
  EXPECT_EQ(Executor::global()->statistics().systemAllocations - before, 2);  // the arena and the result
  EXPECT_EQ(held.toVector<float>()[7], 2 * x.toVector<float>()[7]);
}

TEST(Planning, RowStatisticsAndTheirUseAreOneKernel) {
  const VARP y = softmax(layerNorm(data({5, 6, 32}), 1, weight({32}), weight({32})));
  EXPECT_EQ(kernelsOf(y).size(), 1);
}

TEST(Planning, BiasAndActivationAreTheEpilogueOfAMatmul) {
  const VARP y = relu(linear(data({8, 16}), weight({24, 16}), weight({24})));
  EXPECT_THAT(kernelsOf(y), ElementsAre(testing::EndsWith("+add+clamp")));
}

TEST(Planning, TranspositionsThatCancelOrFitAMatmulCostNothing) {
  const VARP y = matmul(transpose(data({16, 8})), transpose(tanh(transpose(data({16, 4})))));
  EXPECT_THAT(kernelsOf(y), testing::Each(Not(HasSubstr("permute"))));
}

TEST(Planning, AProductThatIsReadBothWaysIsNotTurned) {
  VARP x = matmul(constant<float>({1, 2, 3, 4}, {2, 2}), constant<float>({1, 0, 0, 1}, {2, 2}));
  x = permute(x, {0, 1});
  x = x - transpose(x);
  EXPECT_THAT(x.toVector<float>(), ElementsAre(0, -1, 1, 0));
}

class ConvolutionBlock : public testing::Test {
 protected:
  VARP operator()(const VARP& x) const {
    return relu(batchNorm(conv(x, kernel, {}, {.padding = {1}}), mean, variance, scale, shift));
  }

  VARP kernel = weight({8, 8, 3, 3});
  VARP scale = weight({8});
  VARP shift = weight({8});
  VARP mean = buffer(randomNormal({8}).read());
  VARP variance = buffer(exp(randomNormal({8})).read());
};

TEST_F(ConvolutionBlock, BatchNormIsFoldedAndImagesStayChannelsLast) {
  const VARP x = data({2, 8, 6, 6});
  (*this)((*this)(x)).read();
  const VARP y = (*this)((*this)(x));
  const auto block =
      testing::AllOf(HasSubstr("conv"), testing::EndsWith("+add+clamp"), Not(HasSubstr("mul")));
  EXPECT_THAT(kernelsOf(y), UnorderedElementsAre("permute", block, block, "permute"));
}

TEST(Planning, BatchNormsWithoutActivationsBetweenThemAreAllFolded) {
  const NoGrad noGrad;
  VARP x = data({1, 8, 4, 4});
  for (int layer = 0; layer < 60; ++layer) {
    x = batchNorm(conv(x, weight({8, 8, 1, 1}), {}), buffer(zeros({8}).read()), buffer(ones({8}).read()),
                  weight({8}), weight({8}));
  }
  EXPECT_THAT(kernelsOf(x), Not(testing::Contains(HasSubstr("conv+subtract"))));
}

TEST_F(ConvolutionBlock, FoldedWeightsFollowAWrite) {
  const VARP x = data({1, 8, 5, 5});
  EXPECT_GT(amax((*this)(x)).item<float>(), 2);
  scale.write(Tensor::zeros(scale.type()));
  shift.write(ones({8}).read());
  EXPECT_EQ(amax((*this)(x)).item<float>(), 1);
}

TEST(Planning, ConstantsOfAModelAreFoldedWhenItIsPlanned) {
  const VARP x = input({4});
  const VARP y = x + sin(exp(constant<float>({1, 2, 3, 4}, {4})));
  const auto model = Module::extract({x}, {y});
  model->forward(data({4})).read();
  EXPECT_THAT(kernelsOf(model->forward(data({4}))), ElementsAre("add"));
}

TEST(Planning, TheArenaHoldsOnlyWhatIsAliveAtOnce) {
  const auto executor = std::make_shared<Executor>(ExecutorOptions{.threads = 1});
  const VARP w = weight({16, 16});
  VARP x = data({65536, 16});
  const ExecutorScope scope(executor);
  for (int layer = 0; layer < 12; ++layer) x = tanh(matmul(x, w));
  x.read();
  EXPECT_LT(executor->statistics().arenaBytes, 3 * x.type().bytes());
}

TEST(Planning, ALongSumKeepsItsDigits) {
  const VARP tenths = constant(full({1 << 20, 4}, 0.1).read());
  EXPECT_NEAR(sum(tenths).item<float>(), 0.1F * (1 << 22), 0.5);
  EXPECT_THAT(sum(tenths, {0}).toVector<float>(), testing::Each(testing::FloatNear(0.1F * (1 << 20), 0.2)));
}

TEST(Planning, ALoopOfItsOwnMayReadWhatItComputes) {
  VARP centered = constant(full({5, 16}, 3.0).read()) - constant(ones({16}).read());
  const VARPS totals = {sum(centered, {0}), sum(centered * centered, {0})};
  centered = {};
  const std::vector<Tensor> sums = read(totals);
  EXPECT_THAT(sums[0].toVector<float>(), testing::Each(10));
  EXPECT_THAT(sums[1].toVector<float>(), testing::Each(20));
}

TEST(Planning, AFusedActivationKeepsANan) {
  const VARP x = constant<float>({NAN, 1}, {1, 2});
  EXPECT_TRUE(std::isnan(relu(linear(x, weight({1, 2}), weight({1}))).item<float>()));
}

}  // namespace
}  // namespace lz
