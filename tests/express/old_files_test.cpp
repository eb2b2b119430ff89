// Files that earlier versions wrote must open for ever. Never write a fixture again: add another.
#include "lazulite/pipeline_module.hpp"
#include "lazulite/random_state.hpp"
#include "lazulite/safetensors.hpp"
#include "tests/express/expectations.hpp"

namespace lz::test {
namespace {

using testing::ElementsAre;

std::filesystem::path fixture(const std::string& name) {
  return std::filesystem::path(LAZULITE_SOURCE_DIR "/tests/express/fixtures") / name;
}

// The model has every kind of slot and of attribute, a training graph of its own, and an output for each of
// several families of ops.
TEST(OldFiles, Version1KeepsItsDeclarations) {
  const auto model = Module::load(fixture("version1.lz"));
  EXPECT_THAT(model->inputNames(), ElementsAre("images"));
  EXPECT_EQ(model->info().inputs[0].value, (Type{DType::Float32, {kFree, 2, 6, 6}}));
  EXPECT_EQ(model->info().metadata.at("purpose"), "format version 1");
  EXPECT_TRUE(model->variable("tied").isSame(model->variable("dense")));
  EXPECT_FALSE(model->variable("frozen").requiresGrad());
  EXPECT_EQ(model->variable("mean").kind(), Kind::Buffer);
  EXPECT_FALSE(model->stateDict().contains("table"));
}

class OldFile : public testing::TestWithParam<std::string> {};

// Beside each file lie its inputs, and what the module gave for them before it was saved. A result in
// training mode is there if it differs.
TEST_P(OldFile, GivesTheResultsThatItWasSavedWith) {
  const auto model = Module::load(fixture(GetParam() + ".lz"));
  const TensorMap stored = loadSafetensors(fixture(GetParam() + ".safetensors"));
  VARPS inputs;
  for (const std::string& name : model->inputNames()) inputs.push_back(constant(stored.at(name)));
  const std::vector<std::string> names = model->outputNames();
  for (const std::string mode : {"eval.", "training."}) {
    model->setIsTraining(mode == "training.");
    manualSeed(0);
    const std::vector<Tensor> outputs = read(model->forward(inputs));
    for (size_t i = 0; i < outputs.size(); ++i) {
      const Tensor& expected = stored.at((stored.contains(mode + names[i]) ? mode : "eval.") + names[i]);
      EXPECT_EQ(outputs[i].type(), expected.type()) << mode << names[i];
      EXPECT_THAT(outputs[i].toVector<float>(), closeTo(expected.toVector<float>(), 1e-3f))
          << mode << names[i];
    }
  }
}

// `ops_tests --write-fixture` wrote the one with every op. The others hold the settings that only gradients
// show, a convolutional network with each kind of int8 activations, and adapters over weights of each narrow
// format.
INSTANTIATE_TEST_SUITE_P(Fixtures, OldFile,
                         testing::Values("version1", "version1_ops", "version1_gradients", "version1_static",
                                         "version1_dynamic", "version1_narrow"),
                         [](const auto& test) { return test.param; });

}  // namespace
}  // namespace lz::test
