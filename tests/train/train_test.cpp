// The optimizers' bookkeeping, the loader and the IDX reader. Python tests compare the formulas with
// PyTorch's.
#include <gmock/gmock.h>

#include <fstream>
#include <limits>

#include "lazulite/lazulite.hpp"
#include "tests/express/expectations.hpp"

namespace lz {
namespace {

using testing::ElementsAre;
using testing::FloatEq;
using testing::FloatNear;
using testing::HasSubstr;
using testing::ThrowsMessage;

VARP weightAt(float value) { return parameter<float>({value}, {1}); }
VARP slope(const VARP& weight, double gradient) { return sum(weight * gradient); }

TEST(Optimizer, AWarmStepBuildsNoPlanAndTakesNoMemory) {
  Sequential net(Conv2d(1, 4, 3), BatchNorm(4), Activation("relu"), Dropout(0.1), Flatten(), Linear(144, 3));
  AdamW optimizer(net.parameters());
  optimizer.setClipping({.maxNorm = 1});
  Schedule schedule = Schedule::oneCycle(optimizer, {.steps = 20});
  DataLoader loader({randomNormal({80, 1, 8, 8}).read(), randomIntegers({80}, 0, 3).read()},
                    {.batchSize = 4});
  ExecutorStatistics warm;
  for (auto [images, labels] : loader) {
    if (schedule.stepCount() == 3) warm = Executor::global()->statistics();
    optimizer.step(crossEntropy(net.forward(images), labels));
    schedule.step();
  }
  EXPECT_EQ(Executor::global()->statistics().plansBuilt, warm.plansBuilt);
  EXPECT_EQ(Executor::global()->statistics().systemAllocations, warm.systemAllocations);
}

TEST(Optimizer, LeavesFrozenAndUnreachedParametersAlone) {
  const VARPS w{weightAt(1), weightAt(1), weightAt(1)};
  AdamW optimizer(w, {.lr = 0.5, .weightDecay = 1});
  w[1].setRequiresGrad(false);
  optimizer.step(slope(w[0] + w[1], 1));
  EXPECT_THAT(concat(w).toVector<float>(), ElementsAre(FloatNear(0, 1e-6), 1, 1));
  // A late starter's bias correction counts its own steps.
  w[1].setRequiresGrad(true);
  optimizer.step(slope(w[0] + w[1], 1));
  EXPECT_THAT(concat(w).toVector<float>(), ElementsAre(FloatNear(-0.5, 1e-5), FloatNear(0, 1e-6), 1));
  EXPECT_THAT([&] { optimizer.step(slope(weightAt(1), 1)); },
              ThrowsMessage<Error>(HasSubstr("trainable parameter")));
}

TEST(Optimizer, AccumulatedGradientsServeOneStep) {
  const VARPS w{weightAt(0), weightAt(0)};
  SGD optimizer(w, {.lr = 1});
  optimizer.accumulate(slope(w[0], 1));
  optimizer.accumulate(slope(w[0] + w[1], 2));
  optimizer.step();
  optimizer.step();
  EXPECT_THAT(concat(w).toVector<float>(), ElementsAre(-3, -2));
  optimizer.accumulate(slope(w[0], 1));
  optimizer.step(slope(w[1], 5));
  optimizer.step(slope(w[1], 1));
  EXPECT_THAT(concat(w).toVector<float>(), ElementsAre(-4, -8));
}

TEST(Optimizer, BackwardWaitsForTheStepAndItsGradientsStayUntilCleared) {
  const VARP w = weightAt(0);
  SGD optimizer({w}, {.lr = 1});
  const VARP loss = slope(w, 2);
  const int64_t kernels = Executor::global()->statistics().kernelsRun;
  backward(loss);
  EXPECT_EQ(Executor::global()->statistics().kernelsRun, kernels);
  optimizer.step();
  backward(slope(w, 1));
  optimizer.step();
  EXPECT_EQ(w.item<float>(), -5);

  const VARP kept = gradientOf(w);
  optimizer.zeroGrad();
  EXPECT_FALSE(gradientOf(w));
  backward(slope(w, 7));
  EXPECT_EQ(gradientOf(w).item<float>(), 7);
  EXPECT_EQ(kept.item<float>(), 3);
}

TEST(Optimizer, OneBackwardServesTwoOptimizers) {
  const VARPS w{weightAt(2), weightAt(3)};
  SGD first({w[0]}, {.lr = 1});
  SGD second({w[1]}, {.lr = 1});
  backward(sum(w[0] * w[1]));
  first.step();
  second.step();
  EXPECT_THAT(concat(w).toVector<float>(), ElementsAre(-1, 1));
}

TEST(Optimizer, AGradientThatIsSetOrClearedAfterBackwardStaysSo) {
  const VARPS w{weightAt(0), weightAt(0), weightAt(0)};
  SGD optimizer(w, {.lr = 1});
  backward(slope(concat(w), 1));
  setGradient(w[0], full({1}, 5.0));
  setGradient(w[1], {});
  optimizer.step();
  EXPECT_THAT(concat(w).toVector<float>(), ElementsAre(-5, 0, -1));
}

TEST(Optimizer, AFailedStepChangesNothing) {
  const VARP w = weightAt(1);
  Adam optimizer({w}, {.lr = 0.5});
  EXPECT_THROW(optimizer.step(slope(w, std::numeric_limits<double>::infinity())), NonFiniteLoss);
  EXPECT_THROW(optimizer.step(crossEntropy(w, scalar(4))), IndexError);
  EXPECT_FALSE(optimizer.stateDict().contains("state.0.step"));
  optimizer.step(slope(w, 3));
  EXPECT_THAT(w.item<float>(), FloatNear(0.5, 1e-6));
}

TEST(Optimizer, HalfPrecisionParametersHaveFloat32State) {
  const VARP w = parameter(ones({1}, DType::BFloat16).read());
  Adam optimizer({w}, {.lr = 0.5});
  optimizer.step(slope(w, 3));
  EXPECT_EQ(w.item<float>(), 0.5);
  EXPECT_EQ(optimizer.stateDict().at("state.0.exp_avg").dtype(), DType::Float32);
}

TEST(Optimizer, RefusesBadSettingsAndForeignState) {
  const VARP w = weightAt(1);
  EXPECT_THAT([&] { SGD({w}, {.lr = -1}); }, ThrowsMessage<Error>(HasSubstr("\"lr\" must be at least 0")));
  EXPECT_THAT([&] { SGD({w, w}); }, ThrowsMessage<Error>(HasSubstr("twice")));
  EXPECT_THAT([&] { SGD({w * 2}); }, ThrowsMessage<Error>(HasSubstr("only variables made by")));
  Adam adam({w}, {.lr = 0.25});
  EXPECT_THAT([&] { adam.setSetting(0, "momentum", 1); }, ThrowsMessage<Error>(HasSubstr("no setting")));
  EXPECT_THAT([&] { adam.loadStateDict(SGD({w}).stateDict()); }, ThrowsMessage<Error>(HasSubstr("missing")));

  const VARP wider = parameter(ones({2}).read());
  Adam other({wider});
  other.step(slope(wider, 1));
  EXPECT_THROW(adam.loadStateDict(other.stateDict()), ShapeError);
  EXPECT_EQ(adam.learningRate(), 0.25);
}

Ints epochOf(DataLoader& loader) {
  Ints seen;
  for (auto [values] : loader.batches<1>()) {
    for (const int64_t value : values.toVector<int64_t>()) seen.push_back(value);
  }
  return seen;
}

TEST(DataLoader, ShufflesBySeedAndEpoch) {
  const Tensor values = arange(50).read();
  DataLoader loader({values}, {.batchSize = 8, .shuffle = true, .seed = 1});
  const Ints first = epochOf(loader);
  const Ints second = epochOf(loader);
  EXPECT_THAT(first, testing::UnorderedElementsAreArray(values.toVector<int64_t>()));
  EXPECT_NE(first, second);

  DataLoader resumed({values}, {.batchSize = 8, .shuffle = true, .dropLast = true, .seed = 1});
  resumed.setEpoch(1);
  EXPECT_EQ(epochOf(resumed), Ints(second.begin(), second.begin() + 48));
  EXPECT_EQ(loader.size(), 7);
  EXPECT_EQ(resumed.size(), 6);
}

TEST(DataLoader, RefusesFieldsThatDoNotFit) {
  EXPECT_THROW(DataLoader({arange(3).read(), arange(4).read()}), ShapeError);
  DataLoader loader({arange(3).read()});
  EXPECT_THAT([&] { *loader.begin(); }, ThrowsMessage<Error>(HasSubstr("batches<1>")));
}

TEST(Checkpoint, IsRefusedWhicheverBitIsFlipped) {
  const test::TemporaryFolder folder;
  const std::filesystem::path path = folder / "state.lz";
  Linear model(1, 1, /*hasBias=*/false);
  saveCheckpoint(path, model);
  const std::string whole = test::readFile(path);
  model.weight.write(Tensor::zeros(model.weight.type()));
  std::fstream file(path, std::ios::in | std::ios::out | std::ios::binary);
  for (std::streamoff at = 0; at < std::ssize(whole); ++at) {
    for (int bit = 0; bit < 8; ++bit) {
      file.seekp(at).put(static_cast<char>(whole[at] ^ 1 << bit)).flush();
      ASSERT_THAT(test::errorOf<FileError>([&] { loadCheckpoint(path, model); }), HasSubstr("damaged")) << at;
    }
    file.seekp(at).put(whole[at]).flush();
  }
  EXPECT_EQ(model.weight.item<float>(), 0);
  loadCheckpoint(path, model);
  EXPECT_NE(model.weight.item<float>(), 0);
}

Tensor readIdxBytes(const std::vector<uint8_t>& bytes) {
  const test::TemporaryFolder folder;
  test::writeFile(folder / "array", std::string(bytes.begin(), bytes.end()));
  return readIdx(folder / "array");
}

TEST(Idx, ReadsBigEndianElements) {
  const Tensor tensor = readIdxBytes({0, 0, 0x0B, 2, 0, 0, 0, 1, 0, 0, 0, 2, 1, 2, 0xFF, 0xFE});
  EXPECT_EQ(tensor.type(), (Type{DType::Int16, {1, 2}}));
  EXPECT_THAT(tensor.toVector<int>(), ElementsAre(258, -2));
}

TEST(Idx, NamesWhatIsWrongWithAFile) {
  const std::pair<std::vector<uint8_t>, const char*> cases[] = {
      {{0, 0, 8, 1, 0, 0, 0, 3, 1, 2}, "truncated"},
      {{0, 0, 8, 2, 0, 0xFF, 0, 0, 0, 0xFF, 0, 0}, "truncated"},
      {{0, 0, 8, 2, 0xFF, 0, 0, 0, 0xFF, 0, 0, 0}, "cannot read"},
      {{0, 0, 8, 1, 0, 0, 0, 1, 1, 2}, "longer"},
      {{'t', 'e', 'x', 't'}, "not an IDX file"},
  };
  for (const auto& bad : cases) {
    EXPECT_THAT([&] { readIdxBytes(bad.first); }, ThrowsMessage<FileError>(HasSubstr(bad.second)));
  }
  EXPECT_THAT([] { readIdx("no/such/file"); }, ThrowsMessage<FileError>(HasSubstr("No such file")));
}

TEST(Layers, AShapeErrorNamesTheParameter) {
  EXPECT_THAT([] { leNet()->forward(zeros({1, 3, 28, 28})); },
              ThrowsMessage<ShapeError>(HasSubstr("conv1.weight")));
}

TEST(Layers, ASummaryShowsOutputsAndMovesNoStatistics) {
  Sequential net(Linear(1000, 4), BatchNorm(4));
  net.freeze("1.*");
  EXPECT_EQ(summary(net, {ones({2, 1000})}),
            "module          output         parameters  trainable\n"
            "Sequential      float32[2, 4]       4,012      4,004\n"
            "  0: Linear     float32[2, 4]       4,004      4,004\n"
            "  1: BatchNorm  float32[2, 4]           8          0\n"
            "16,080 bytes of parameters and buffers");
  EXPECT_THAT(net.variable("1.running_var").toVector<float>(), testing::Each(FloatEq(1)));
}

}  // namespace
}  // namespace lz
