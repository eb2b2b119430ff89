// What variables mean: slots, values and formulas, gradients, steps, and the limits of a long run.
#include <malloc.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cfenv>
#include <thread>

#include "lazulite/executor.hpp"
#include "lazulite/grad.hpp"
#include "lazulite/ops/creation.hpp"
#include "lazulite/ops/elementwise.hpp"
#include "lazulite/ops/linalg.hpp"
#include "lazulite/ops/losses.hpp"
#include "lazulite/ops/normalization.hpp"
#include "lazulite/ops/random.hpp"
#include "lazulite/ops/reduction.hpp"
#include "lazulite/ops/reshape.hpp"
#include "lazulite/random_state.hpp"
#include "tests/express/descend.hpp"
#include "tests/express/expectations.hpp"

namespace lz::test {
namespace {

using testing::AllOf;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

/// Each test has an executor of its own, whose counts start at zero.
class Graph : public testing::Test {
 protected:
  ExecutorStatistics counts() const { return executor->statistics(); }

  std::shared_ptr<Executor> executor = std::make_shared<Executor>();
  ExecutorScope scope{executor};
  VARP w = parameter(vectorOf({1, 2}), "w");
  VARP x = input({kFree}, DType::Float32, "x");
};

/// What the allocator has handed out, after idle tensor memory has gone back to it.
int64_t bytesInUse() {
  const struct mallinfo2 heap = mallinfo2();
  return static_cast<int64_t>(heap.uordblks + heap.hblkhd);
}

TEST_F(Graph, KnowsTypesWithoutComputing) {
  const VARP y = cast(sum(unsqueeze(w, {1}) * w, {0}, true), DType::Float64);
  EXPECT_EQ(y.type(), (Type{DType::Float64, {1, 2}}));
  EXPECT_EQ(counts().kernelsRun, 0);
  EXPECT_EQ(y.kind(), Kind::Value);
  EXPECT_EQ((x + 1).kind(), Kind::Formula);
  EXPECT_EQ((x + 1).shape(), Shape{kFree});
}

TEST_F(Graph, ThrowsWhereTheOpIsCalled) {
  EXPECT_THAT(errorOf<ShapeError>([&] { w + ones({3}); }),
              AllOf(HasSubstr("add"), HasSubstr("[2]"), HasSubstr("[3]")));
  EXPECT_THAT(errorOf([&] { w + VARP(); }), HasSubstr("empty"));
}

TEST_F(Graph, AValueKeepsTheContentsThatItSaw) {
  const VARP unread = w * 2;
  const Tensor earlier = w.read();
  w.write<float>([](std::span<float> elements) { elements[0] = 10; });
  EXPECT_THAT(valuesOf(unread + w), ElementsAre(12, 6));
  EXPECT_THAT(earlier.toVector<float>(), ElementsAre(1, 2));
}

TEST_F(Graph, AWriteThatFailsChangesNothing) {
  const auto edit = [](std::span<float> elements) {
    elements[0] = 10;
    throw Error("stopped");
  };
  EXPECT_THROW(w.write<float>(edit), Error);
  EXPECT_THROW(w.write(vectorOf({1, 2, 3})), ShapeError);
  EXPECT_THROW(w.write(vectorOf({1, 2}).to(DType::Int32)), TypeError);
  EXPECT_THAT(valuesOf(w), ElementsAre(1, 2));
  EXPECT_THROW(constant(vectorOf({1})).write(vectorOf({2})), Error);
  EXPECT_THROW((w + 1).write(vectorOf({1, 2})), Error);
}

TEST_F(Graph, AFormulaTakesEverySlotAnewAfterItsInputIsWritten) {
  const VARP y = x * (w + 1);
  EXPECT_THAT(errorOf([&] { y.read(); }), HasSubstr("\"x\""));
  x.write(vectorOf({1, 1}));
  EXPECT_THAT(valuesOf(y), ElementsAre(2, 3));
  w.write(vectorOf({5, 6}));
  EXPECT_THAT(valuesOf(y), ElementsAre(2, 3));
  x.write(vectorOf({10}));
  EXPECT_THAT(valuesOf(y), ElementsAre(60, 70));
}

TEST_F(Graph, AFormulaFollowsAParameterThroughAValueThatWasRead) {
  const VARP doubled = w * 2;
  doubled.read();
  const VARP y = x + doubled;
  w.write(vectorOf({5, 6}));
  x.write(vectorOf({0}));
  EXPECT_THAT(valuesOf(y), ElementsAre(10, 12));
  EXPECT_THAT(valuesOf(doubled), ElementsAre(2, 4));
}

TEST_F(Graph, AFormulaRecoversFromContentsThatDoNotFit) {
  const VARP y = x + w;
  x.write(vectorOf({1, 2, 3}));
  EXPECT_THROW(y.read(), ShapeError);
  x.write(vectorOf({1, 2}));
  EXPECT_EQ(y.shape(), Shape{2});
  EXPECT_THAT(valuesOf(y), ElementsAre(2, 4));
}

TEST_F(Graph, FixTurnsOneKindIntoAnother) {
  const VARP value = w + 1;
  VARP slot = value;
  slot.fix(Kind::Parameter);
  EXPECT_EQ(value.kind(), Kind::Value);
  EXPECT_THAT(valuesOf(grad(sum(slot * slot), {slot})[0]), ElementsAre(4, 6));
  slot.fix(Kind::Input);
  const VARP y = slot * 2;
  slot.write(vectorOf({0, 1}));
  EXPECT_THAT(valuesOf(y), ElementsAre(0, 2));
  slot.fix(Kind::Constant);
  EXPECT_THROW(slot.write(vectorOf({1, 1})), Error);
}

TEST_F(Graph, ReplaceLeavesTheGivenGraph) {
  const VARP inner = x * w;
  const VARP y = inner + 1;
  const VARP other = replace({y}, {{inner, x * 100}})[0];
  x.write(vectorOf({1, 2}));
  EXPECT_THAT(valuesOf(other), ElementsAre(101, 201));
  EXPECT_THAT(valuesOf(y), ElementsAre(2, 5));
}

TEST_F(Graph, AnExprShowsItsOperands) {
  const VARP y = exp(w);
  EXPECT_EQ(y.expr().opName(), "exp");
  EXPECT_THAT(valuesOf(y.expr().input(0)), ElementsAre(1, 2));
  EXPECT_TRUE(y.expr().output().isSame(y));
  EXPECT_EQ(w.expr().inputCount(), 0);
}

TEST_F(Graph, SeveralReadsShareOnePlanAndAValueIsComputedOnce) {
  const VARP shared = exp(w);
  const VARPS both{sum(shared), shared * 2};
  read(both);
  const ExecutorStatistics before = counts();
  EXPECT_EQ(before.plansBuilt, 1);
  both[0].read();
  EXPECT_EQ(counts().kernelsRun, before.kernelsRun);
}

TEST_F(Graph, ResultsOutliveLaterRuns) {
  const Tensor first = (w * 2).read();
  for (int i = 0; i < 3; ++i) (w * i).read();
  executor->clearCache();
  EXPECT_THAT(first.toVector<float>(), ElementsAre(2, 4));
}

TEST_F(Graph, GradientsNest) {
  const VARP slope = grad(sum(w * w * w), {w})[0];
  EXPECT_THAT(valuesOf(slope), ElementsAre(3, 12));
  EXPECT_THAT(valuesOf(grad(sum(slope), {w})[0]), ElementsAre(6, 12));
}

TEST_F(Graph, AReadDoesNotChangeAGradient) {
  const VARP hidden = w * w;
  hidden.read();
  const VARP loss = sum(hidden * hidden);
  loss.read();
  const VARPS gradients = grad(loss, {w, hidden});
  EXPECT_THAT(valuesOf(gradients[0]), ElementsAre(4, 32));
  EXPECT_THAT(valuesOf(gradients[1]), ElementsAre(2, 8));
}

TEST_F(Graph, GradTakesASeedAndStopsWhereItIsTold) {
  EXPECT_THROW(grad(w * w, {w}), Error);
  EXPECT_THAT(valuesOf(grad(w * stopGradient(w), {w}, constant(vectorOf({1, 10})))[0]), ElementsAre(1, 20));
  const VARP unrelated = parameter(vectorOf({7}));
  EXPECT_THAT(valuesOf(grad(sum(w), {unrelated})[0]), ElementsAre(0));
}

TEST_F(Graph, GradByAConstantOrAFrozenParameterIsAnError) {
  const VARP fixed = constant(vectorOf({1, 2}));
  EXPECT_THROW(grad(sum(fixed * w), {fixed}), Error);
  const VARP frozen = parameter(vectorOf({1, 2}));
  frozen.setRequiresGrad(false);
  EXPECT_THROW(grad(sum(frozen * w), {frozen}), Error);
  EXPECT_EQ(trainableParameters(sum(frozen * w)).size(), 1);
}

TEST_F(Graph, TheGradientOfAFormulaIsAFormula) {
  const VARPS gradients = grad(sum(x * x * w), {x, w});
  for (const float each : {1.0f, 3.0f}) {
    x.write(vectorOf({each, each}));
    EXPECT_THAT(valuesOf(gradients[0]), ElementsAre(2 * each, 4 * each));
    EXPECT_THAT(valuesOf(gradients[1]), Each(each * each));
  }
}

TEST_F(Graph, UnderNoGradAValueLetsGoOfItsGraph) {
  const NoGrad noGrad;
  const VARP y = exp(w) + 1;
  EXPECT_FALSE(y.requiresGrad());
  y.read();
  EXPECT_EQ(y.expr().inputCount(), 0);
}

TEST_F(Graph, AStepLeavesHeldValuesAsTheyWereBefore) {
  const VARP logits = w * 3;
  const VARP loss = sum(logits * logits);
  const VARP unrelated = w + 10;
  const Tensor held = w.read();
  descend(loss, {w}, 0.01f);
  EXPECT_THAT(valuesOf(w), closeTo({0.82f, 1.64f}));
  EXPECT_EQ(loss.item<float>(), 45);
  EXPECT_THAT(valuesOf(logits), ElementsAre(3, 6));
  EXPECT_THAT(valuesOf(unrelated), ElementsAre(11, 12));
  EXPECT_THAT(held.toVector<float>(), ElementsAre(1, 2));
  EXPECT_THAT(errorOf([&] { grad(sum(logits), {w})[0].read(); }), HasSubstr("step"));
  EXPECT_THAT(errorOf([&] { descend(loss, {w}, 0.01f); }), HasSubstr("step"));
}

TEST_F(Graph, AStepWritesInPlaceWhenNobodyCanTell) {
  descend(sum(w * w), {w}, 0.1f);
  const void* memory = w.read().data();
  descend(sum(w * w), {w}, 0.1f);
  EXPECT_EQ(w.read().data(), memory);
}

TEST_F(Graph, AStepThatFailsChangesNothing) {
  const VARP logits = unsqueeze(w, {0});
  EXPECT_THAT(errorOf<IndexError>([&] { descend(crossEntropy(logits, constant(Ints{7}, {1})), {w}, 1); }),
              HasSubstr("7"));
  EXPECT_THROW(descend(sum(log(w - 5)), {w}, 1), NonFiniteLoss);
  EXPECT_THAT(valuesOf(w), ElementsAre(1, 2));
}

TEST_F(Graph, StepsOnOneFormulaEvaluateItAnew) {
  const VARP loss = sum(x * w * w);
  x.write(vectorOf({1}));
  for (int i = 0; i < 2; ++i) descend(loss, {w}, 0.25f);
  EXPECT_THAT(valuesOf(w), ElementsAre(0.25f, 0.5f));
}

TEST_F(Graph, EqualParametersStayTwo) {
  const VARP twin = parameter(w.read());
  descend(sum(exp(w * 0) * w + 2 * exp(twin * 0) * twin), {w, twin}, 1);
  EXPECT_THAT(valuesOf(w), ElementsAre(0, 1));
  EXPECT_THAT(valuesOf(twin), ElementsAre(-1, 0));
}

TEST_F(Graph, AWarmLoopPlansAndAllocatesNothing) {
  const VARP matrix = parameter(pattern({64, 64}));
  ExecutorStatistics warm;
  for (int i = 0; i < 20; ++i) {
    if (i == 5) warm = counts();
    const VARP loss = mean(square(dropout(matmul(constant(pattern({64, 64}, i)), matrix), 0.1)) * (1 + i));
    descend(loss, {matrix}, 0.001f / static_cast<float>(1 + i));
    loss.read();
  }
  EXPECT_EQ(counts().plansBuilt, warm.plansBuilt);
  EXPECT_EQ(counts().systemAllocations, warm.systemAllocations);
}

TEST_F(Graph, ReadingTheLossFirstRunsTheForwardPassOnce) {
  const VARP matrix = parameter(pattern({8, 8}));
  const auto kernelsPerStep = [&](bool readFirst) {
    int64_t before = 0;
    for (int i = 0; i < 4; ++i) {
      before = counts().kernelsRun;
      VARP y = constant(pattern({4, 8}));
      for (int layer = 0; layer < 8; ++layer) y = tanh(matmul(y, matrix));
      const VARP loss = mean(y);
      if (readFirst) loss.read();
      descend(loss, {matrix}, 0.01f);
    }
    return counts().kernelsRun - before;
  };
  const int64_t plain = kernelsPerStep(false);
  EXPECT_LT(kernelsPerStep(true), plain + 4);
}

TEST_F(Graph, ARandomMaskBelongsToItsForwardCall) {
  const VARP wide = parameter(Tensor::from(Floats(256, 1), {256}));
  const VARP y = dropout(wide, 0.5);
  const Floats slope = valuesOf(grad(sum(y), {wide})[0]);
  EXPECT_EQ(valuesOf(y), slope);
  EXPECT_NE(valuesOf(dropout(wide, 0.5)), slope);

  const VARP formula = dropout(x, 0.5);
  x.write(wide.read());
  const Floats first = valuesOf(formula);
  EXPECT_EQ(valuesOf(grad(sum(formula), {x})[0]), first);
  x.write(wide.read());
  EXPECT_NE(valuesOf(formula), first);
}

TEST_F(Graph, RunningStatisticsMoveOnceHoweverTheOutputIsUsed) {
  const std::function<void(const VARP&, const VARP&)> uses[] = {
      [](const VARP&, const VARP&) {},
      [](const VARP& y, const VARP&) { y.read(), y.read(), (y + 1).read(); },
      [](const VARP& y, const VARP& scale) { grad(sum(y * y), {scale})[0].read(), y.read(); },
      [](const VARP& y, const VARP& scale) { descend(sum(y * y), {scale}, 0.1f), y.read(); },
      [](const VARP& y, const VARP& scale) { y.read(), descend(sum(y * y), {scale}, 0.1f); },
  };
  for (const auto& use : uses) {
    const VARP mean = buffer(vectorOf({0}));
    const VARP variance = buffer(vectorOf({1}));
    const VARP scale = parameter(vectorOf({1}));
    for (const auto& [expectedMean, expectedVariance] : {std::pair(0.2f, 1.1f), std::pair(0.38f, 1.19f)}) {
      use(batchNorm(constant(Floats{1, 3}, {2, 1}), mean, variance, scale, {}, {.training = true}), scale);
      EXPECT_THAT(valuesOf(mean), closeTo({expectedMean}));
      EXPECT_THAT(valuesOf(variance), closeTo({expectedVariance}));
    }
  }
}

TEST_F(Graph, RunningStatisticsMoveBeforeTheyAreNextUsed) {
  const VARP mean = buffer(vectorOf({0}));
  const VARP variance = buffer(vectorOf({1}));
  const VARP batch = constant(Floats{1, 3}, {2, 1});
  for (int i = 0; i < 2; ++i) batchNorm(batch, mean, variance, {}, {}, {.training = true});
  EXPECT_THAT(valuesOf(batchNorm(batch, mean, variance)), closeTo({0.56835f, 2.40174f}, 1e-4f));
}

TEST_F(Graph, ALongChainIsReadDifferentiatedAndDropped) {
  constexpr int kLength = 100'000;
  for (const bool overInput : {false, true}) {
    x.write(vectorOf({0, 0}));
    VARP y = overInput ? x + w : w;
    for (int i = 0; i < kLength; ++i) y = y + 1;
    EXPECT_THAT(valuesOf(y), ElementsAre(kLength + 1, kLength + 2));
    EXPECT_THAT(valuesOf(grad(sum(y), {w})[0]), ElementsAre(1, 1));
  }
}

TEST_F(Graph, KeptResultsDoNotKeepActivations) {
  constexpr int64_t kCount = 1 << 18;
  const VARP wide = parameter(pattern({kCount}));
  const Tensor data = pattern({kCount});
  VARP total = scalar(0.0f);
  VARPS outputs;
  int64_t before = 0;
  for (int i = 0; i < 45; ++i) {
    if (i == 5) before = bytesInUse();
    const VARP loss = mean(tanh(constant(Tensor::copyOf(data.type(), data.data())) * wide));
    descend(loss, {wide}, 0.1f);
    total = total + loss;
    const NoGrad noGrad;
    outputs.emplace_back(sum(constant(Tensor::copyOf(data.type(), data.data())) * wide)).read();
  }
  EXPECT_LT(bytesInUse() - before, 4 * data.bytes());
  EXPECT_TRUE(std::isfinite(total.item<float>()));
}

TEST_F(Graph, MemoryLevelsOffOverEverNewShapes) {
  const auto small = std::make_shared<Executor>(ExecutorOptions{.planCacheBytes = 1 << 20});
  const ExecutorScope smallScope(small);
  int64_t halfway = 0;
  for (int64_t count = 1; count <= 10'000; ++count) {
    if (count == 5'000) halfway = bytesInUse();
    ASSERT_EQ(sum(constant(Tensor::zeros({DType::Float32, {count}})) + 1).item<int64_t>(), count);
  }
  EXPECT_LE(small->statistics().cachedPlanBytes, 1 << 20);
  EXPECT_LT(bytesInUse() - halfway, 2 << 20);
}

TEST_F(Graph, AForkedChildComputes) {
  executor->setThreads(2);
  const auto compute = [] {
    return mean(matmul(ones({256, 256}) + constant(vectorOf({0})), ones({256, 256}))).item<float>();
  };
  ASSERT_EQ(compute(), 256);
  const pid_t child = fork();
  if (child == 0) {
    alarm(30);
    _exit(compute() == 256 ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

TEST_F(Graph, DenormalsAreFlushedInKernelsButNotForTheCaller) {
  constexpr int64_t kCount = 1 << 20;
  const VARP tiny = parameter(Tensor::from(Floats(kCount, 1e-30f), {kCount}));
  EXPECT_EQ(amax(tiny * 1e-10f).item<float>(), 0);
  const volatile float small = 1e-30f;
  EXPECT_GT(small * 1e-10f, 0);
  EXPECT_EQ(std::fegetround(), FE_TONEAREST);
}

TEST_F(Graph, ARunRepeatsBitForBit) {
  const auto train = [] {
    manualSeed(4);
    const VARP matrix = parameter(randomNormal({300, 300}).read());
    for (int i = 0; i < 3; ++i)
      descend(mean(square(dropout(matmul(randomNormal({200, 300}), matrix)))), {matrix}, 0.1f);
    return valuesOf(matrix);
  };
  EXPECT_TRUE(train() == train());
}

TEST_F(Graph, ReadersSeeAParameterWholeWhileItIsTrained) {
  constexpr int64_t kCount = 1 << 16;
  constexpr int kSteps = 200;
  const VARP wide = parameter(Tensor::zeros({DType::Float32, {kCount}}));
  std::atomic<int> torn = 0;
  {
    const auto reader = [&](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
        const VARP seen = wide + 0;
        torn += (amax(seen) - amin(seen)).item<float>() != 0 ? 1 : 0;
      }
    };
    const std::jthread first(reader);
    const std::jthread second(reader);
    for (int i = 0; i < kSteps; ++i) descend(sum(wide), {wide}, 1);
  }
  EXPECT_EQ(torn, 0);
  EXPECT_EQ(amax(wide).item<float>(), -kSteps);
}

TEST_F(Graph, ThreadsTrainTheirOwnModelsOnOneExecutor) {
  std::vector<Floats> results(4);
  {
    std::vector<std::jthread> threads;
    threads.reserve(results.size());
    for (Floats& result : results) {
      threads.emplace_back([&] {
        const ExecutorScope threadScope(executor);
        const VARP own = parameter(pattern({16, 16}));
        for (int i = 0; i < 100; ++i) descend(mean(square(matmul(own, own))), {own}, 0.01f);
        result = valuesOf(own);
      });
    }
  }
  EXPECT_THAT(results, Each(closeTo(results[0])));
  EXPECT_THAT(results[0], Not(closeTo(pattern({16, 16}).toVector<float>())));
}

}  // namespace
}  // namespace lz::test
