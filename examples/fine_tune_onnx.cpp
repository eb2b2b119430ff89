// Fine-tunes an ONNX image classifier on Fashion-MNIST (Xiao, Rasul and Vollgraf), and saves it as ONNX.
// docs/onnx.md exports a pretrained ResNet-18 for it; Debian's dataset-fashion-mnist has the data.
#include <algorithm>
#include <iostream>
#include <lazulite/adapt.hpp>
#include <lazulite/lazulite.hpp>

namespace {

constexpr int64_t kSteps = 750;
constexpr double kHighestRate = 3e-3;

/// Grey bytes [N, 28, 28] as centred colour images of the model's size, or of 64 pixels if it takes any.
lz::VARP scoresOf(lz::PipelineModule& net, const lz::VARP& bytes) {
  const int64_t declared = net.info().inputs.at(0).value.shape.at(2);
  const int64_t size = declared == lz::kFree ? 64 : declared;
  const lz::VARP grey = (lz::unsqueeze(bytes, {1}) / 255 - 0.29) / 0.35;
  return net.forward(
      lz::tile(lz::resize(grey, {size, size}, {.mode = lz::Interpolation::Linear}), {3, 1, 1}));
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 4) throw lz::Error("usage: fine_tune_onnx MODEL.onnx DATA_FOLDER OUTPUT.onnx");
  const auto batches = [data = std::string(argv[2])](const std::string& part, bool shuffle) {
    return lz::DataLoader({lz::readIdx(data + "/" + part + "-images-idx3-ubyte.gz"),
                           lz::readIdx(data + "/" + part + "-labels-idx1-ubyte.gz")},
                          {.batchSize = 48, .shuffle = shuffle});
  };
  lz::manualSeed(0);
  const auto net = lz::replaceHead(*lz::Module::load(argv[1]), 10);

  // A default export folds each batch norm into its convolution, which leaves weights of very different
  // sizes. So each learns at a rate in proportion to its size, and the new head at the highest.
  const std::string head = lz::findHead(*net).parameters[0];
  lz::AdamW optimizer({net->variable(head)}, {.lr = kHighestRate});
  for (const auto& [name, weight] : net->namedParameters()) {
    const double size = lz::sqrt(lz::mean(weight * weight)).item<double>();
    if (name != head) optimizer.addGroup({weight}, {{"lr", std::min(0.01 * size, kHighestRate)}});
  }
  net->setIsTraining(true);
  lz::Schedule schedule =
      lz::Schedule::oneCycle(optimizer, {.steps = kSteps, .warmupShare = 0.1, .linear = true});
  for (auto [images, labels] : batches("train", true)) {
    const lz::VARP loss = lz::crossEntropy(scoresOf(*net, images), labels);
    optimizer.step(loss);
    schedule.step();
    if (schedule.stepCount() % 50 == 0) {
      std::cout << "step " << schedule.stepCount() << ": loss " << loss.item<float>() << '\n' << std::flush;
    }
    if (schedule.stepCount() == kSteps) break;
  }
  net->setIsTraining(false);
  lz::save(*net, argv[3]);

  double right = 0;
  double count = 0;
  for (auto [images, labels] : batches("t10k", false)) {
    right += lz::sum(lz::equal(lz::argmax(scoresOf(*net, images), 1), labels)).item<double>();
    count += static_cast<double>(labels.count());
  }
  std::cout << "test accuracy: " << 100 * right / count << "%\n";
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
