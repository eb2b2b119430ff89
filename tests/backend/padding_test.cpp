// The forward pass leaves out the positions that nothing reads, and no result shows it.
#include <random>

#include "lazulite/next_token_loss.hpp"
#include "tests/backend/plan_comparison.hpp"

namespace lz {
namespace {

enum class Hiding : uint8_t { Bool, Lowest, Square, Causal, CausalAndBool, Mild, Count };
enum class Reading : uint8_t { Mean, Expanded, First, Largest, Labels, NextToken, Shifted, All, Count };

/// Two blocks on 4 sequences of 80 tokens.
struct PaddedModel {
  static constexpr int64_t kTexts = 4;
  static constexpr int64_t kTokens = 80;
  static constexpr int64_t kWidth = 32;

  /// int64 [texts, tokens].
  VARP mask;
  Hiding hiding = Hiding::Bool;
  bool rotates = false;
  bool joinsProjections = false;
  /// With a norm that gives NaN for a row of zeros, and has no gradient rule of its own.
  bool dividesByLength = false;
  double dropoutShare = 0;
  VARPS weights = {};

  VARP next(const Shape& shape) {
    return weights.emplace_back(parameter(randomNormal(shape, 0, 0.2).read()));
  }

  VARP dense(const VARP& x, int64_t size) {
    const VARP matrix = next({size, x.size(-1)});
    return linear(x, matrix, next({size}));
  }

  VARP norm(const VARP& x) {
    if (dividesByLength) return x / sqrt(mean(x * x, {-1}, true));
    return layerNorm(x, 1, next({kWidth}) + 1, {});
  }

  VARP keyMask() const {
    const VARP keys = unsqueeze(mask, {1, 2});
    if (hiding == Hiding::Causal) return {};
    if (hiding == Hiding::Lowest || hiding == Hiding::Mild)
      return (1 - cast(keys, DType::Float32)) * (hiding == Hiding::Mild ? -2 : -3.4e38);
    return cast(hiding == Hiding::Square ? keys * unsqueeze(mask, {1, 3}) : keys, DType::Bool);
  }

  VARP attend(const VARP& x) {
    VARPS parts = joinsProjections ? chunk(dense(x, 3 * kWidth), 3, -1) : VARPS();
    const VARP angles = rotaryAngles(arange(kTokens), kWidth / 2, 100);
    for (size_t i = 0; i < 3; ++i) {
      if (!joinsProjections) parts.push_back(dense(x, kWidth));
      parts[i] = transpose(reshape(parts[i], {kTexts, kTokens, 2, kWidth / 2}), 1, 2);
      if (rotates && i < 2) parts[i] = rotary(parts[i], cos(angles), sin(angles));
    }
    const bool causal = hiding == Hiding::Causal || hiding == Hiding::CausalAndBool;
    const VARP mixed = attention(parts[0], parts[1], parts[2], {keyMask(), causal, dropoutShare});
    return dense(reshape(transpose(mixed, 1, 2), x.shape()), kWidth);
  }

  VARP states() {
    VARP x = next({kTexts, kTokens, kWidth});
    for (int block = 0; block < 2; ++block) {
      x = norm(x + dropout(attend(x), dropoutShare));
      x = norm(x + dense(gelu(dense(x, 48)), kWidth));
    }
    return x;
  }

  VARP result(Reading reading) {
    VARP x = states();
    const VARP real = unsqueeze(mask, {2});
    const VARP ids = constant(randomIntegers(mask.shape(), 0, 40).read());
    switch (reading) {
      case Reading::Mean:
        return sum(x * cast(real, DType::Float32), {1}) / kTokens;
      case Reading::Expanded:
        return mean(x * cast(expand(real, x.shape()), DType::Float32), {1});
      case Reading::First:
        return select(x, 1, 0);
      case Reading::Largest:
        return amax(where(equal(real, 0), -9, x), {1});
      case Reading::Labels:
        return crossEntropy(flatten(dense(x, 40), 0, 1), flatten(where(mask * ids > 9, ids, -100)));
      case Reading::NextToken:
        return nextTokenLoss(dense(x, 40), ids, mask);
      case Reading::Shifted:
        return mean(slice(x, 1, 0, -1) * cast(slice(real, 1, 1), DType::Float32), {1});
      default:
        return x;
    }
  }
};

VARP maskOfLengths(const Ints& lengths) {
  return constant(
      cast(arange(PaddedModel::kTokens) < constant(lengths, {PaddedModel::kTexts, 1}), DType::Int64).read());
}

TEST(Padding, ReadsAndStepsGiveWhatThePlainPlanGives) {
  constexpr int kHidings = static_cast<int>(Hiding::Count);
  for (int seed = 0; seed < kHidings * static_cast<int>(Reading::Count); ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    const Graph graph = [seed] {
      std::mt19937 random(seed);
      const auto length = [&] { return static_cast<int64_t>(random() % 81); };
      const VARP padded = maskOfLengths({length(), 80, seed % 3 == 0 ? 0 : 1, length()});
      const VARPS masks = {padded, padded, flip(padded, {1}), padded * randomIntegers(padded.shape(), 0, 2)};
      PaddedModel model{constant(masks[random() % 4].read()), static_cast<Hiding>(seed % kHidings)};
      model.rotates = random() % 2 == 0;
      model.joinsProjections = random() % 3 == 0;
      model.dividesByLength = random() % 3 == 0;
      model.dropoutShare = random() % 3 == 0 ? 0.1 : 0;
      const auto reading = static_cast<Reading>(seed / kHidings);
      const VARP read = constant(model.result(reading).read());
      model.weights.clear();
      const VARP loss = sum(sin(model.result(reading))) * (reading == Reading::All ? 0.01 : 1);
      SGD(model.weights, {.lr = 1}).step(loss);
      model.weights.insert(model.weights.end(), {read, loss});
      return model.weights;
    };
    expectClose(resultsOn({.threads = 1 + seed % 3}, graph), resultsOn({.optimize = false}, graph));
  }
}

/// Through the feed-forward layers, of which there are two.
int64_t rowsComputed(const std::function<void()>& run) {
  const Profiler profiler(true);
  run();
  int64_t rows = 0;
  for (const ProfileRow& row : profiler.rows()) {
    const bool isForward = row.op.starts_with("matmul+add") && row.op.ends_with(", 48]");
    if (!isForward) continue;
    const size_t shape = row.op.rfind('[') + 1;
    const int64_t first = std::stoll(row.op.substr(shape));
    rows += row.calls * (first == PaddedModel::kTexts ? first * std::stoll(row.op.substr(shape + 3)) : first);
  }
  return rows / 2;
}

TEST(Padding, IsLeftOutOfReadsAndStepsByOnePlanForAllLengths) {
  for (const Reading reading :
       {Reading::Mean, Reading::Expanded, Reading::First, Reading::Labels, Reading::NextToken}) {
    for (const Hiding hiding : {Hiding::Bool, Hiding::Lowest, Hiding::CausalAndBool}) {
      SCOPED_TRACE(testing::Message() << static_cast<int>(reading) << ", " << static_cast<int>(hiding));
      const auto executor = std::make_shared<Executor>(ExecutorOptions{.threads = 1});
      const ExecutorScope scope(executor);
      std::optional<int64_t> plans;
      for (const Ints& lengths : {Ints{80, 3, 20, 17}, Ints{9, 9, 70, 32}}) {
        PaddedModel model{maskOfLengths(lengths), hiding, /*rotates=*/reading == Reading::NextToken};
        const int64_t read = rowsComputed([&] { model.result(reading).read(); });
        model.weights.clear();
        const VARP loss = sum(model.result(reading));
        const int64_t stepped = rowsComputed([&] { SGD(model.weights, {}).step(loss); });
        for (const int64_t rows : {read, stepped}) {
          EXPECT_GT(rows, 0);
          EXPECT_LE(rows, 120);
        }
        EXPECT_EQ(executor->statistics().plansBuilt, plans.value_or(executor->statistics().plansBuilt));
        plans = executor->statistics().plansBuilt;
      }
    }
  }
}

TEST(Padding, StatesThatSomeoneHoldsAreWhole) {
  const Graph graph = [] {
    PaddedModel model{maskOfLengths({80, 3, 20, 17})};
    const VARP states = model.states();
    const VARP loss = sum(states * cast(unsqueeze(model.mask, {2}), DType::Float32)) * 0.01;
    SGD(model.weights, {.lr = 1}).step(loss);
    return VARPS{states, loss};
  };
  expectClose(resultsOn({.threads = 2}, graph), resultsOn({.optimize = false}, graph));
}

}  // namespace
}  // namespace lz
