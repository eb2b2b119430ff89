// Eight threads call one model. `./run test-threads` runs this under ThreadSanitizer.
#include <gmock/gmock.h>
#include <unistd.h>

#include <barrier>
#include <thread>

#include "core/message.hpp"
#include "lazulite/grad.hpp"
#include "lazulite/nn/containers.hpp"
#include "lazulite/nn/layers.hpp"
#include "lazulite/nn/norms.hpp"
#include "lazulite/nn/recurrent.hpp"
#include "lazulite/ops/random.hpp"
#include "lazulite/pipeline_module.hpp"
#include "lazulite/save.hpp"
#include "lazulite/serving.hpp"

namespace lz::test {
namespace {

constexpr int kCallers = 8;
constexpr int kRounds = 4;
constexpr int64_t kClasses = 10;

using Answer = std::function<std::vector<float>(const Tensor&)>;

/// Its weights are folded, packed, and large enough to stay in a file.
ModulePtr makeModel() {
  const auto firstOutput = [](Module& layer) {
    return Lambda([shared = layer.clone()](const VARP& x) { return shared->forward(VARPS{x})[0]; });
  };
  LSTM recurrent(64, 32, {.batchFirst = true});
  auto model = std::make_shared<Sequential>(Conv2d(16, 32, 3, ConvLayerOptions{.padding = 1}), BatchNorm(32),
                                            Activation("relu"), Flatten(2), firstOutput(recurrent), Flatten(),
                                            Linear(32 * 32, 64), LayerNorm({64}), Linear(64, kClasses));
  model->setIsTraining(false);
  return model;
}

class ManyCallers : public testing::Test {
 protected:
  void SetUp() override {
    Executor::global()->setThreads(2);
    const ModulePtr model = makeModel();
    const std::filesystem::path path = message(testing::TempDir(), "many_callers_", ::getpid(), ".lz");
    save(*model, path, {.inputs = {input({kFree, 16, 8, 8})}});
    loaded = Module::load(path);
    std::filesystem::remove(path);
    coded = model;
    const ModulePtr separate = Module::load(saveToBytes(*loaded));
    const ExecutorScope plain(std::make_shared<Executor>(ExecutorOptions{.threads = 1, .optimize = false}));
    for (int caller = 0; caller < kCallers; ++caller) {
      inputs_.push_back(randomNormal({1 + caller % 3, 16, 8, 8}).read());
      expected_.push_back(separate->forward(constant(inputs_.back())).toVector<float>());
    }
  }

  void TearDown() override { Executor::global()->setThreads(0); }

  /// All start at once, so they also plan and pack side by side.
  void expectRightAnswers(const Answer& answer) const {
    std::barrier start(kCallers);
    std::vector<std::jthread> callers;
    callers.reserve(kCallers);
    for (int caller = 0; caller < kCallers; ++caller) {
      callers.emplace_back([&, caller] {
        start.arrive_and_wait();
        for (int round = 0; round < kRounds; ++round) {
          const int sample = (caller + round) % kCallers;
          EXPECT_THAT(answer(inputs_[sample]),
                      testing::Pointwise(testing::FloatNear(1e-3F), expected_[sample]));
        }
      });
    }
  }

  ModulePtr loaded;
  ModulePtr coded;

 private:
  std::vector<Tensor> inputs_;
  std::vector<std::vector<float>> expected_;
};

std::vector<float> forwardOf(Module& model, const Tensor& x) {
  return model.forward(constant(x)).toVector<float>();
}

std::vector<float> throughBuffers(const ServedModel& served, const Tensor& x) {
  std::vector<float> scores(x.shape()[0] * kClasses);
  served.run({{x.type(), x.data()}}, {{{DType::Float32, {x.shape()[0], kClasses}}, scores.data()}});
  return scores;
}

TEST_F(ManyCallers, ShareALoadedModel) {
  expectRightAnswers([&](const Tensor& x) { return forwardOf(*loaded, x); });
}

TEST_F(ManyCallers, ShareAModelDefinedInCode) {
  expectRightAnswers([&](const Tensor& x) { return forwardOf(*coded, x); });
}

TEST_F(ManyCallers, MakeClonesOfTheirOwn) {
  expectRightAnswers([&](const Tensor& x) {
    const NoGrad noGrad;
    return forwardOf(*loaded->clone(x.shape()[0] == 1), x);
  });
}

TEST_F(ManyCallers, BringBuffersWhileSnapshotsChangeAndCachesAreCleared) {
  ServedModel served(*loaded);
  expectRightAnswers([&](const Tensor& x) {
    if (x.shape()[0] == 2) served.publish(*loaded);
    if (x.shape()[0] == 3) Executor::global()->clearCache();
    return throughBuffers(served, x);
  });
}

}  // namespace
}  // namespace lz::test
