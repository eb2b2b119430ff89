// An ncnn model from memory, with a layer of the user's own. The Python tests compare with ncnn itself.
#include <gtest/gtest.h>

#include "lazulite/converters.hpp"
#include "lazulite/error.hpp"
#include "lazulite/ops/elementwise.hpp"
#include "lazulite/pipeline_module.hpp"

namespace lz {
namespace {

TEST(Ncnn, ACustomLayerReadsItsWeights) {
  const std::vector<float> gains = {2, 3};
  std::string file = "7767517\r\n2 2\r\nInput x 0 1 x 0=2\r\nGain boost 1 1 x y 0=2\r\n";
  file += '\0';
  file.append(reinterpret_cast<const char*>(gains.data()), gains.size() * sizeof(float));
  const std::span<const std::byte> bytes = std::as_bytes(std::span(file));
  EXPECT_THROW(Module::load(bytes), FileError);

  registerConverter("ncnn", "Gain", [](const ForeignNode& node) {
    const Shape shape = {std::get<int64_t>(node.attributes.at("0"))};
    return VARPS{node.inputs[0] * node.readWeight("gain", shape, false)};
  });
  const ModulePtr model = Module::load(bytes);
  registerConverter("ncnn", "Gain", {});

  const VARP y = model->forward(constant(std::vector<float>{1, 1, 2, 2}, {2, 2}));
  EXPECT_EQ(y.toVector<float>(), (std::vector<float>{2, 3, 4, 6}));
  EXPECT_EQ(model->variable("boost.gain").toVector<float>(), gains);
}

}  // namespace
}  // namespace lz
