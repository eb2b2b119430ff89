// Valid operands that no real model has: they must neither trap nor take time or memory for nothing.
#include <gmock/gmock.h>

#include <cmath>

#include "lazulite/lazulite.hpp"
#include "lazulite/quantize.hpp"

namespace lz {
namespace {

TEST(OddOperands, AnAverageCountsItsPaddingWithoutListingIt) {
  constexpr int64_t kKernel = 1 << 28;
  const VARP y = averagePool(ones({1, 1, 4}), {kKernel}, {.padding = {kKernel / 2}});
  EXPECT_EQ(y.item<float>(), 4.0F / kKernel);
}

TEST(OddOperands, AScatterOfNothingPassesOverItsLongAxis) {
  const VARP indices = buffer(Tensor(DType::Int64, {int64_t{1} << 44, 0}));
  EXPECT_EQ(scatter(ones({1, 1}), 0, indices, 5).item<float>(), 1);
}

TEST(OddOperands, AResultThatNoMemoryHoldsFailsBeforeItIsPlanned) {
  // 2^44 matrices, from operands of a few megabytes.
  const VARP left = constant(ones({1 << 22, 1, 1, 1}).read());
  EXPECT_THROW(matmul(left, transpose(left, 0, 1)).read(), std::bad_alloc);
}

TEST(OddOperands, AnIntegerDepthwiseConvolutionTakesALongStride) {
  const VARP x = input({1, 2, 1000, 1});
  const VARP y = conv(x, parameter(ones({2, 1, 500, 1}).read()), {}, {.stride = {500, 1}, .groups = 2});
  const VARP sample = ones({1, 2, 1000, 1});
  const ModulePtr model =
      quantize(*Module::extract({x}, {y}), {.activations = Activations::Static}, {{sample}});
  const Profiler profiler;
  EXPECT_THAT(model->forward(sample).toVector<float>(), testing::Each(testing::FloatNear(500, 4)));
  EXPECT_THAT(profiler.table(), testing::HasSubstr("integerConv"));
}

TEST(OddOperands, IntegerArithmeticWrapsAndNeverTraps) {
  const VARP a = buffer(Tensor::from(Ints{INT64_MIN, INT64_MIN, INT64_MAX}, {3}));
  const VARP b = buffer(Tensor::from(Ints{-1, 0, 64}, {3}));
  const auto values = [](const VARP& y) { return y.toVector<int64_t>(); };
  EXPECT_EQ(values(truncDivide(a, b)), (Ints{INT64_MIN, 0, INT64_MAX / 64}));
  EXPECT_EQ(values(floorDivide(a, b)), (Ints{INT64_MIN, 0, INT64_MAX / 64}));
  EXPECT_EQ(values(remainder(a, b)), (Ints{0, 0, 63}));
  EXPECT_EQ(values(a * b), (Ints{INT64_MIN, 0, -64}));
  EXPECT_EQ(values(pow(a, b)), (Ints{0, 1, 1}));
  EXPECT_EQ(values(shiftLeft(a, b)), (Ints{0, INT64_MIN, 0}));
  EXPECT_EQ(values(abs(a)), values(a));
  EXPECT_EQ(sum(a).item<int64_t>(), INT64_MAX);
  EXPECT_EQ(matmul(a, b).item<int64_t>(), INT64_MAX - 63);
}

TEST(OddOperands, NumbersPastAllIntegersNeverBecomePositions) {
  const VARP wild =
      buffer(Tensor::from(std::vector<float>{NAN, INFINITY, -INFINITY, 3e38F, -3e38F, NAN}, {6}));
  EXPECT_EQ(cast(wild, DType::Int64).toVector<int64_t>(),
            (Ints{0, INT64_MAX, INT64_MIN, INT64_MAX, INT64_MIN, 0}));
  EXPECT_THROW(take(ones({4}), cast(wild, DType::Int64)).read(), IndexError);
  const VARP image = parameter(ones({1, 1, 3, 3}).read());
  for (const GridPadding padding : {GridPadding::Zeros, GridPadding::Border, GridPadding::Reflection}) {
    for (const Interpolation mode : {Interpolation::Nearest, Interpolation::Linear, Interpolation::Cubic}) {
      const VARP y = gridSample(image, reshape(wild, {1, 1, 3, 2}), {mode, padding});
      EXPECT_NO_THROW(read({y, grad(sum(y), {image})[0]}));
    }
  }
}

}  // namespace
}  // namespace lz
