// What plans do for transformers: attention's kernels, and computing only the positions that are read.
#include <gmock/gmock.h>
#include <cmath>
#include <random>

#include "lazulite/lazulite.hpp"
#include "tests/backend/plan_comparison.hpp"
#include "tests/backend/random_weight.hpp"

namespace lz {
namespace {

using testing::Contains;
using testing::HasSubstr;
using testing::Not;

/// The result and the gradients of a sum that weighs each of its elements differently.
VARPS withGradients(const VARP& y, const VARPS& xs) {
  VARPS results = grad(sum(y * reshape(sin(cast(arange(y.count()), y.dtype())), y.shape())), xs);
  results.push_back(y);
  return results;
}

// Float64 runs as matmuls around a softmax, and draws the same dropout mask.
TEST(AttentionKernels, AgreeWithTheCompositionOnRandomProblems) {
  for (unsigned seed = 0; seed < 80; ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    const auto graphIn = [seed](DType dtype) {
      return [=] {
        std::mt19937 random(seed);
        const auto oneOf = [&](const Ints& choices) { return choices[random() % choices.size()]; };
        const int64_t batch = oneOf({1, 2});
        const int64_t keyHeads = oneOf({1, 3});
        const int64_t queries = oneOf({1, 5, 30, 101});
        const int64_t keys = oneOf({1, 7, 32, 101, seed % 8 == 0 ? 420 : 50});
        const int64_t size = oneOf({3, 16, 40});
        VARPS xs;
        const auto operand = [&](int64_t heads, int64_t positions, int64_t features) {
          const bool inside = oneOf({0, 1}) == 1;
          xs.push_back(weight(inside ? Shape{batch, positions, heads, features}
                                     : Shape{batch, heads, positions, features}));
          return cast(inside ? transpose(xs.back(), 1, 2) : xs.back(), dtype);
        };
        const VARP query = operand(keyHeads * oneOf({1, 1, 3}), queries, size);
        const VARP key = operand(keyHeads, keys, size);
        const VARP value = operand(keyHeads, keys, oneOf({size, 21}));
        const VARPS masks = {{},
                             randomNormal({queries, keys}),
                             arange(keys) < randomIntegers({batch, 1, 1, 1}, 0, keys + 1),
                             arange(keys) < randomIntegers({query.size(1), 1, 1}, 0, keys + 1)};
        VARP y = attention(query, key, value,
                           {.mask = masks[oneOf({0, 1, 2, 3})],
                            .causal = oneOf({0, 1}) == 1,
                            .dropout = 0.25 * static_cast<double>(oneOf({0, 1}))});
        if (oneOf({0, 1}) == 1) y = slice(y, 2, queries / 3, queries - queries / 4);
        if (oneOf({0, 1}) == 1) y = transpose(y, 1, 2);
        return withGradients(y, oneOf({0, 0, 1}) == 1 ? VARPS{xs[oneOf({0, 1, 2})]} : xs);
      };
    };
    expectClose(resultsOn({.threads = 1 + static_cast<int>(seed % 5)}, graphIn(DType::Float32)),
                resultsOn({.threads = 1, .optimize = false}, graphIn(DType::Float64)));
  }
}

/// Two blocks with dropout on 3 sequences of 11 tokens, of which `pick` keeps some.
VARPS encoder(const std::function<VARP(const VARP&)>& pick) {
  VARPS weights;
  const auto next = [&](const Shape& shape) { return weights.emplace_back(weight(shape)); };
  const auto dense = [&](const VARP& x, int64_t size) {
    const VARP matrix = next({size, x.size(-1)});
    return linear(x, matrix, next({size})) * 0.2;
  };
  VARP x = next({3, 11, 16});
  for (int block = 0; block < 2; ++block) {
    VARPS heads;
    for (int i = 0; i < 3; ++i) heads.push_back(transpose(reshape(dense(x, 16), {3, 11, 2, 8}), 1, 2));
    const VARP mixed = attention(heads[0], heads[1], heads[2], {.causal = true, .dropout = 0.1});
    x = x + dropout(dense(reshape(transpose(mixed, 1, 2), {3, 11, 16}), 16), 0.1);
    x = layerNorm(x, 1, next({16}), {});
    x = x + dense(gelu(dense(x, 40)), 16);
  }
  return withGradients(pick(x), weights);
}

TEST(Slices, OfAnEncoderGiveWhatThePlainPlanGives) {
  const std::vector<std::function<VARP(const VARP&)>> picks = {
      [](const VARP& x) { return select(x, 1, 0); },
      [](const VARP& x) { return select(x, 1, -1); },
      [](const VARP& x) { return select(x, 0, 1); },
      [](const VARP& x) { return slice(x, 1, 0, -1); },
      [](const VARP& x) { return slice(x, 2, 3, 9); },
      [](const VARP& x) { return select(slice(x, 1, 4, 9), 1, 2); },
      [](const VARP& x) { return select(x, 1, 2) * select(x, 1, 7); },
      [](const VARP& x) { return select(x, 1, 2) + mean(x, {1}); }};
  for (size_t i = 0; i < picks.size(); ++i) {
    SCOPED_TRACE(testing::Message() << "pick " << i);
    const Graph graph = [&] { return encoder(picks[i]); };
    expectClose(resultsOn({}, graph), resultsOn({.optimize = false}, graph));
  }
}

TEST(Slices, TheLastBlockComputesOneTokenAndHeadsAreNeverTransposed) {
  const VARPS results = encoder([](const VARP& x) { return select(x, 1, -1); });
  const Profiler profiler(true);
  read(results);
  int64_t wholeFeedForwards = 0;
  std::vector<std::string> kernels;
  for (const ProfileRow& row : profiler.rows()) {
    kernels.push_back(row.op);
    const bool isWhole =
        row.op.find("11, 40]") != std::string::npos || row.op.find("[33, 40]") != std::string::npos;
    if (row.op.starts_with("matmul") && isWhole) wholeFeedForwards += row.calls;
  }
  EXPECT_EQ(wholeFeedForwards, 6);  // the first block's two layers, in three directions
  EXPECT_THAT(kernels, Contains(HasSubstr("attention_gradient [3, 2, 1, 8]")));
  EXPECT_THAT(kernels, Not(Contains(HasSubstr("permute"))));
}

int64_t arenaOfStep(const VARPS& parameters, const std::function<VARP()>& loss) {
  const auto executor = std::make_shared<Executor>(ExecutorOptions{.threads = 1});
  const ExecutorScope scope(executor);
  const VARP value = loss();
  AdamW(parameters, {}).step(value);
  return executor->statistics().arenaBytes;
}

TEST(Steps, TheLossAndItsGradientNeedNoMemoryBesideTheLogits) {
  const VARP head = weight({4000, 8});
  const VARP states = constant(randomNormal({500, 8}).read());
  const VARP labels = constant(randomIntegers({500}, 0, 4000).read());
  EXPECT_LT(arenaOfStep({head}, [&] { return crossEntropy(linear(states, head), labels); }),
            1.2 * 500 * 4000 * sizeof(float));
}

TEST(Steps, AnEmbeddingIsUpdatedWithoutAWholeGradient) {
  const Tensor start = randomNormal({9001, 40}).read();
  const VARP table = parameter(start);
  const VARP ids = constant<int64_t>({7, 9000, 7, 0, 4500, 3}, {2, 3});
  EXPECT_LT(arenaOfStep({table}, [&] { return sum(sin(embedding(ids, table))); }), start.bytes() / 2);

  const Graph train = [&] {
    const VARP own = parameter(start);
    AdamW optimizer({own}, {.lr = 0.1});
    for (int step = 0; step < 3; ++step) optimizer.step(sum(sin(embedding(maximum(ids - step, 0), own, 3))));
    return VARPS{own};
  };
  expectClose(resultsOn({.threads = 3}, train), resultsOn({.optimize = false}, train));
}

TEST(Steps, AFrozenWeightThatBothPassesReadIsNotCopied) {
  const VARP x = weight({16, 256});
  const VARP frozen = weight({256, 256});
  frozen.setRequiresGrad(false);
  SGD optimizer({x}, {});
  const auto allocationsWith = [&](const VARP& matrix) {
    const int64_t before = Executor::global()->statistics().systemAllocations;
    optimizer.step(mean(square(linear(x, matrix))));
    return Executor::global()->statistics().systemAllocations - before;
  };
  const VARP other = weight({256, 256});
  other.setRequiresGrad(false);
  Executor::global()->clearCache();
  allocationsWith(frozen);
  allocationsWith(frozen);
  EXPECT_EQ(allocationsWith(other), 0);
}

TEST(Steps, PaddedPositionsAreLeftOutOfTheBackwardProducts) {
  for (const Ints& lengths : std::vector<Ints>{{90, 3, 0, 60, 75}, {0, 0, 90, 90, 1}, {0, 0, 0, 0, 0}}) {
    SCOPED_TRACE(testing::PrintToString(lengths));
    const Graph train = [&] {
      const VARPS weights = {weight({5, 90, 70}), weight({130, 70}), weight({130}), weight({64, 130})};
      const VARP real = unsqueeze(arange(90), {1}) < constant(lengths, {5, 1, 1});
      const VARP y = linear(tanh(linear(weights[0], weights[1], weights[2]) * 0.1), weights[3]);
      SGD(weights, {.lr = 0.1}).step(sum(where(real, y, 0)));
      return weights;
    };
    expectClose(resultsOn({.threads = 1 + static_cast<int>(lengths[4] % 4)}, train),
                resultsOn({.optimize = false}, train));
  }
}

class EmulatedBFloat16 : public testing::Test {
 protected:
  void SetUp() override { setenv("LAZULITE_EMULATE_BF16", "1", 1); }
  void TearDown() override { unsetenv("LAZULITE_EMULATE_BF16"); }
};

TEST_F(EmulatedBFloat16, MatmulsRoundTheirOperandsInAllThreeDirections) {
  const auto rounded = [](const VARP& x) { return cast(cast(x, DType::BFloat16), DType::Float32); };
  for (const Shape& sizes :
       std::vector<Shape>{{48, 48, 48}, {53, 131, 67}, {401, 50, 777}, {61, 1100, 385}}) {
    SCOPED_TRACE(testing::PrintToString(sizes));
    const auto graphIn = [&](Precision precision) {
      return [&, precision] {
        const auto operand = [&](const Shape& shape) {
          const VARP x = randomNormal(shape);
          return parameter((precision == Precision::Float32 ? rounded(x) : x).read());
        };
        const VARPS xs = {operand({sizes[0], sizes[2]}), operand({sizes[1], sizes[2]})};
        const VARP dy = operand({sizes[0], sizes[1]});
        const VARP bias = weight({sizes[1]});
        const PrecisionScope scope(precision);
        const VARP y = linear(xs[0], xs[1], bias);
        VARPS results = grad(y, xs, dy);
        results.push_back(y);
        return results;
      };
    };
    expectClose(resultsOn({.threads = 1 + static_cast<int>(sizes[0] % 3)}, graphIn(Precision::BFloat16)),
                resultsOn({}, graphIn(Precision::Float32)));
  }
}

}  // namespace
}  // namespace lz
