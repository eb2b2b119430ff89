// Memory runs out at one allocation after another, and stays out until the exception has been caught.
#include "core/attributes.hpp"
#include "lazulite/lazulite.hpp"
#include "tests/express/expectations.hpp"
#include "tests/memory/failing_new.hpp"

namespace lz::test {
namespace {

std::map<std::string, Floats> numbersIn(const TensorMap& state) {
  std::map<std::string, Floats> numbers;
  for (const auto& [name, tensor] : state) numbers[name] = tensor.toVector<float>();
  return numbers;
}

struct Training {
  Training() {
    manualSeed(1);
    model = std::make_shared<Sequential>(Linear(3, 4), BatchNorm(4), Activation("relu"), Linear(4, 2));
    optimizer.emplace(model->parameters());
  }

  void step(bool readsLoss) {
    const VARP loss = crossEntropy(model->forward(batch), labels);
    if (readsLoss) loss.read();
    optimizer->step(loss);
  }

  auto state() const {
    TensorMap all = optimizer->stateDict();
    for (const auto& [name, value] : model->namedParameters()) all[name] = value.read();
    return numbersIn(all);
  }

  VARP batch = constant(pattern({2, 3}));
  VARP labels = constant<int64_t>({0, 1}, {2});
  ModulePtr model;
  std::optional<AdamW> optimizer;
};

/// The parameter is the distance between the allocations that are tried where a plan is made or a file read.
class OutOfMemory : public testing::TestWithParam<int> {};

void expectStepsToSurvive(int stride, bool plansAnew, bool readsLoss) {
  Training training;
  Training unharmed;
  for (int warmUp = 0; warmUp < 3; ++warmUp) {
    training.step(readsLoss);
    unharmed.step(readsLoss);
  }
  const auto before = training.state();
  int64_t granted = 0;
  for (;; granted += stride) {
    if (plansAnew) Executor::global()->clearCache();
    if (!runsOutAfter(granted, [&] { training.step(readsLoss); })) break;
    ASSERT_EQ(training.state(), before) << "after " << granted << " allocations";
    training.model->stateDict();  // computes what the failure left pending, so that each attempt is the same
  }
  EXPECT_GT(granted, 100);
  unharmed.step(readsLoss);
  for (const auto& [name, numbers] : unharmed.state()) EXPECT_THAT(training.state()[name], closeTo(numbers));
  testing::Test::RecordProperty("allocations", static_cast<int>(granted));
}

TEST(OutOfMemoryAnywhere, AStepChangesNothing) { expectStepsToSurvive(1, false, false); }
TEST(OutOfMemoryAnywhere, AStepAfterAReadChangesNothing) { expectStepsToSurvive(1, false, true); }
TEST_P(OutOfMemory, AStepThatIsPlannedChangesNothing) { expectStepsToSurvive(GetParam(), true, false); }

TEST_P(OutOfMemory, AModelLoadsAndRunsAfterwards) {
  const TemporaryFolder folder;
  // Large enough for two threads to pack the weights and share the products.
  Sequential original(Linear(256, 256), Activation("relu"), Linear(256, 256));
  const VARP x = constant(pattern({16, 256}));
  save(original, folder / "model.lz", {.inputs = {x}});
  const LoadOptions options{.executor = std::make_shared<Executor>(ExecutorOptions{.threads = 2})};
  ModulePtr model;
  int64_t granted = 0;
  while (runsOutAfter(granted, [&] { model = Module::load(folder / "model.lz", options); }))
    granted += GetParam();
  EXPECT_GT(granted, 100);
  for (granted = 0; runsOutAfter(granted, [&] { model->forward(x).read(); });) granted += GetParam();
  EXPECT_GT(granted, 100);
  EXPECT_THAT(valuesOf(model->forward(x)), closeTo(valuesOf(original.forward(x)), 1e-4F));
}

INSTANTIATE_TEST_SUITE_P(Some, OutOfMemory, testing::Values(53));
// With --gtest_also_run_disabled_tests.
INSTANTIATE_TEST_SUITE_P(DISABLED_Every, OutOfMemory, testing::Values(1));

TEST(OutOfMemoryAnywhere, ACopyOfAnAttributeThrows) {
  const AttributeValue axes = Ints{1, 2};
  std::optional<AttributeValue> copy;
  EXPECT_TRUE(runsOutAfter(0, [&] { copy.emplace(axes); }));
}

TEST(OutOfMemoryAnywhere, ALongGraphIsDroppedWithoutAny) {
  const VARP w = parameter(pattern({32}));
  VARP chain = w;
  for (int i = 0; i < 50'000; ++i) chain = tanh(w) + chain;
  const std::weak_ptr<Node> last = chain.node();
  EXPECT_FALSE(runsOutAfter(0, [&] { chain = {}; }));
  EXPECT_TRUE(last.expired());
}

}  // namespace
}  // namespace lz::test
