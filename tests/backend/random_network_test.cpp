// Seeded random convolutional networks, large enough for chunks, chains and recomputation: an optimised step
// must move the weights as the plain one does.
#include <gmock/gmock.h>
#include <cmath>
#include <random>

#include "lazulite/executor.hpp"
#include "lazulite/inspect.hpp"
#include "lazulite/ops/activation.hpp"
#include "lazulite/ops/conv.hpp"
#include "lazulite/ops/creation.hpp"
#include "lazulite/ops/elementwise.hpp"
#include "lazulite/ops/linalg.hpp"
#include "lazulite/ops/normalization.hpp"
#include "lazulite/ops/pool.hpp"
#include "lazulite/ops/random.hpp"
#include "lazulite/ops/reduction.hpp"
#include "lazulite/ops/reshape.hpp"
#include "lazulite/optim/optimizers.hpp"
#include "lazulite/random_state.hpp"

namespace lz {
namespace {

class RandomNetwork {
 public:
  explicit RandomNetwork(unsigned seed) : random_(seed) {
    manualSeed(seed);
    const int64_t images = choose({1, 2, 4, 6, 7, 12});
    const int64_t side = choose({30, 41, 52}) * (images < 3 ? 2 : 1);
    VARP x = constant(randomNormal({images, choose({1, 3, 8}), side, side + choose({0, 3})}).read());
    for (int64_t blocks = choose({2, 3, 4}); blocks > 0; --blocks) x = block(x);
    loss = mean(x * constant(randomNormal(x.shape()).read())) + mean(x * x);
  }

  VARP loss;
  VARPS parameters;

 private:
  int64_t choose(std::initializer_list<int64_t> options) {
    return options.begin()[random_() % options.size()];
  }

  VARP weight(const Shape& shape, double mean = 0) {
    const double fanIn = static_cast<double>(elementCount(shape)) / static_cast<double>(shape[0]);
    return parameters.emplace_back(parameter((randomNormal(shape) * (0.5 / std::sqrt(fanIn)) + mean).read()));
  }

  VARP convolved(const VARP& x, int64_t channels, int64_t kernel, int64_t stride, int64_t groups) {
    const bool normalizes = choose({0, 1, 1}) == 1;
    VARP y = conv(x, weight({channels, x.size(1) / groups, kernel, kernel}),
                  normalizes ? VARP() : weight({channels}),
                  {.stride = {stride}, .padding = {kernel / 2}, .groups = groups});
    if (!normalizes) return y;
    const VARP scale = weight({channels}, 1);
    return batchNorm(y, buffer(zeros({channels}).read()), buffer(ones({channels}).read()), scale,
                     weight({channels}), {.training = true});
  }

  VARP activated(const VARP& x) {
    constexpr std::array<VARP (*)(const VARP&), 6> kActivations = {relu, relu, relu6, hardSwish, silu, gelu};
    return kActivations[random_() % kActivations.size()](x);
  }

  VARP block(const VARP& x) {
    const int64_t own = x.size(1);
    const int64_t channels = choose({10, 16, 24, 32, 44});
    const int64_t stride = choose({1, 1, 2});
    const int64_t kernel = choose({1, 3, 5});
    switch (choose({0, 1, 2, 3, 4, 5})) {
      case 0: {
        const VARP wide = activated(convolved(x, channels, 1, 1, 1));
        const VARP filtered = activated(convolved(wide, channels, choose({3, 5}), stride, channels));
        const VARP y = convolved(filtered, own, 1, 1, 1);
        return stride == 1 ? y + x : y;
      }
      case 1: {
        const VARP y = convolved(x, channels, 3, stride, 1);
        return relu(y + convolved(x, channels, 1, stride, 1));
      }
      case 2:
        return maxPool(activated(convolved(x, channels, kernel, 1, 1)), {2 + kernel / 4, 2}, {.stride = {2}});
      case 3: {
        const VARP y = activated(convolved(x, channels, 1, 1, 1));
        return y * sigmoid(conv(mean(y, {2, 3}, true), weight({channels, channels, 1, 1}), {}));
      }
      case 4: {
        const VARP y = linear(permute(x, {0, 2, 3, 1}), weight({channels, own}));
        return averagePool(permute(activated(layerNorm(y, 1, weight({channels}, 1), {})), {0, 3, 1, 2}),
                           {2, 2});
      }
      default:
        return activated(groupNorm(convolved(x, channels, kernel, stride, 1), 2, weight({channels}, 1), {}));
    }
  }

  std::mt19937 random_;
};

/// What one step of plain gradient descent adds to all the weights, end to end.
std::vector<float> stepOn(const std::shared_ptr<Executor>& executor, unsigned seed) {
  const ExecutorScope scope(executor);
  const RandomNetwork network(seed);
  VARPS before;
  for (const VARP& weight : network.parameters) before.push_back(constant(weight.read()));
  SGD(network.parameters, {.lr = 1}).step(network.loss);
  std::vector<float> changes;
  for (size_t i = 0; i < before.size(); ++i) {
    const std::vector<float> change = (network.parameters[i] - before[i]).toVector<float>();
    changes.insert(changes.end(), change.begin(), change.end());
  }
  return changes;
}

TEST(RandomNetworks, OptimisedStepsAgreeWithPlainOnes) {
  const auto plain = std::make_shared<Executor>(ExecutorOptions{.threads = 1, .optimize = false});
  const auto optimised = std::make_shared<Executor>();
  const Profiler profiler;
  for (unsigned seed = 0; seed < 40; ++seed) {
    optimised->setThreads(1 + static_cast<int>(seed % 3));
    const std::vector<float> expected = stepOn(plain, seed);
    const std::vector<float> actual = stepOn(optimised, seed);
    double size = 0;
    double error = 0;
    for (size_t i = 0; i < expected.size(); ++i) {
      size += std::pow(expected[i], 2);
      error += std::pow(expected[i] - actual[i], 2);
    }
    // An input of a ReLU that rounds to the other side of 0 moves the gradients a little.
    ASSERT_LT(std::sqrt(error / size), 2e-3) << "seed " << seed;
  }
  EXPECT_THAT(profiler.table(), testing::HasSubstr("chunked"));
}

TEST(RandomNetworks, AStepRepeatsBitForBitWhicheverThreadTakesAPiece) {
  const auto executor = std::make_shared<Executor>(ExecutorOptions{.threads = 3});
  for (unsigned seed = 0; seed < 20; ++seed)
    ASSERT_EQ(stepOn(executor, seed), stepOn(executor, seed)) << "seed " << seed;
}

}  // namespace
}  // namespace lz
