// Files that earlier versions wrote must open for ever. Never write a fixture again: add another.
#include "lazulite/pipeline_module.hpp"
#include "lazulite/safetensors.hpp"
#include "tests/express/expectations.hpp"

namespace lz::test {
namespace {

using testing::ElementsAre;

// The model has every kind of slot and of attribute, a training graph of its own, and an output for each of
// several families of ops. Beside it lie an input, and what the module gave for it before it was saved.
TEST(OldFiles, Version1GivesTheResultsThatItWasSavedWith) {
  const std::filesystem::path folder = LAZULITE_SOURCE_DIR "/tests/express/fixtures";
  const auto model = Module::load(folder / "version1.lz");
  const TensorMap expected = loadSafetensors(folder / "version1.safetensors");

  EXPECT_THAT(model->inputNames(), ElementsAre("images"));
  EXPECT_EQ(model->info().inputs[0].value, (Type{DType::Float32, {kFree, 2, 6, 6}}));
  EXPECT_EQ(model->info().metadata.at("purpose"), "format version 1");
  EXPECT_TRUE(model->variable("tied").isSame(model->variable("dense")));
  EXPECT_FALSE(model->variable("frozen").requiresGrad());
  EXPECT_EQ(model->variable("mean").kind(), Kind::Buffer);
  EXPECT_FALSE(model->stateDict().contains("table"));

  for (const std::string mode : {"eval.", "training."}) {
    model->setIsTraining(mode == "training.");
    const VARPS outputs = model->forward(VARPS{constant(expected.at("images"))});
    for (size_t i = 0; i < outputs.size(); ++i) {
      const std::string name = mode + model->outputNames()[i];
      EXPECT_EQ(outputs[i].type(), expected.at(name).type()) << name;
      EXPECT_THAT(valuesOf(outputs[i]), closeTo(expected.at(name).toVector<float>(), 1e-3f)) << name;
    }
  }
}

}  // namespace
}  // namespace lz::test
