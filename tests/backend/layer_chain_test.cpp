// Seeded random chains of layers without gradients, which run in bands and finish in registers: they must
// give what the plain plan gives.
#include <gmock/gmock.h>
#include <cmath>
#include <random>

#include "lazulite/lazulite.hpp"

namespace lz {
namespace {

class RandomChain {
 public:
  explicit RandomChain(unsigned seed) : random_(seed) {
    manualSeed(seed);
    const Shape shape = {choose({1, 1, 2, 3}), choose({1, 3, 16}), choose({33, 48, 71}), choose({29, 64})};
    result = constant(randomNormal(shape).read());
    for (int64_t blocks = choose({1, 2, 3}); blocks > 0 && result.size(2) > 12; --blocks)
      result = block(result);
  }

  VARP result;

 private:
  int64_t choose(std::initializer_list<int64_t> options) {
    return options.begin()[random_() % options.size()];
  }

  VARP layer(const VARP& x, int64_t channels, int64_t kernel, const ConvOptions& options = {}) {
    const int64_t inputs = x.size(1) / options.groups;
    const VARP weight =
        randomNormal({channels, inputs, kernel, kernel}) / std::sqrt(inputs * kernel * kernel);
    return conv(x, parameter(weight.read()), parameter(randomNormal({channels}).read()), options);
  }

  VARP activated(const VARP& x) {
    constexpr std::array<VARP (*)(const VARP&), 4> kActivations = {relu, relu6, hardSwish, silu};
    return kActivations[random_() % kActivations.size()](x);
  }

  VARP block(const VARP& x) {
    const int64_t wide = choose({20, 50, 96});
    const int64_t kernel = choose({1, 2, 3, 5});
    const int64_t half = kernel / 2;
    const ConvOptions window = {.stride = {choose({1, 2, 3}), choose({1, 2})},
                                .padding = {choose({0, half}), half, choose({0, half}), 0},
                                .dilation = {choose({1, 1, 2})}};
    switch (choose({0, 1, 2})) {
      case 0: {
        const VARP y = layer(activated(layer(x, wide, 1)), wide, 5, {.padding = {2}, .groups = wide});
        return layer(activated(y), x.size(1), 1) + x;
      }
      case 1: {
        ConvOptions depthwise = window;
        depthwise.groups = wide;
        return layer(activated(layer(activated(layer(x, wide, 1)), wide, kernel, depthwise)), choose({9, 16}),
                     1);
      }
      default:
        return maxPool(activated(layer(x, wide, kernel, window)), {choose({2, 3}), 2},
                       {.stride = {2}, .padding = {choose({0, 1})}, .ceilMode = choose({0, 1}) == 1});
    }
  }

  std::mt19937 random_;
};

TEST(LayerChains, BandsAgreeWithWholeTensors) {
  const auto plain = std::make_shared<Executor>(ExecutorOptions{.threads = 1, .optimize = false});
  const auto optimised = std::make_shared<Executor>();
  const auto resultOn = [](const std::shared_ptr<Executor>& executor, unsigned seed) {
    const ExecutorScope scope(executor);
    const NoGrad noGrad;
    return RandomChain(seed).result.toVector<float>();
  };
  const Profiler profiler;
  for (unsigned seed = 0; seed < 90; ++seed) {
    optimised->setThreads(1 + static_cast<int>(seed % 4));
    const std::vector<float> expected = resultOn(plain, seed);
    const std::vector<float> actual = resultOn(optimised, seed);
    for (size_t i = 0; i < expected.size(); ++i)
      ASSERT_NEAR(actual[i], expected[i], 1e-3) << "seed " << seed << ", element " << i;
  }
  EXPECT_THAT(profiler.table(), testing::HasSubstr("banded"));
}

TEST(LayerChains, ANaNPassesThroughAnActivation) {
  const VARP x = constant(full({30, 20}, NAN).read());
  const VARP y = relu(linear(x, parameter(ones({19, 20}).read()), parameter(ones({19}).read())));
  EXPECT_THAT(y.toVector<float>(), testing::Each(testing::IsNan()));
}

}  // namespace
}  // namespace lz
