// Fine-tunes a ResNet-18 with ImageNet weights on Fashion-MNIST (Xiao, Rasul and Vollgraf).
// The weights are timm/resnet18.a1_in1k's model.safetensors; Debian's dataset-fashion-mnist has the data.
#include <iostream>
#include <lazulite/lazulite.hpp>

namespace {

constexpr int64_t kSteps = 500;

lz::DataLoader loadImages(const std::string& prefix, const lz::LoaderOptions& options) {
  return lz::DataLoader(
      {lz::readIdx(prefix + "-images-idx3-ubyte.gz"), lz::readIdx(prefix + "-labels-idx1-ubyte.gz")},
      options);
}

/// Grey bytes [N, 28, 28] as centred colour images [N, 3, 64, 64].
lz::VARP prepare(const lz::VARP& bytes) {
  const lz::VARP grey = (lz::unsqueeze(bytes, {1}) / 255 - 0.29) / 0.35;
  return lz::expand(lz::resize(grey, {64, 64}, {.mode = lz::Interpolation::Linear}), {-1, 3, -1, -1});
}

void fineTune(lz::Module& net, lz::DataLoader loader) {
  lz::AdamW optimizer(net.parameters(), {.lr = 2e-3});
  lz::Schedule schedule =
      lz::Schedule::oneCycle(optimizer, {.steps = kSteps, .warmupShare = 0.15, .linear = true});
  for (auto [images, labels] : loader) {
    const lz::VARP loss = lz::crossEntropy(net.forward(prepare(images)), labels);
    optimizer.step(loss);
    schedule.step();
    if (schedule.stepCount() % 50 == 0) {
      std::cout << "step " << schedule.stepCount() << " of " << kSteps << ": loss " << loss.item<float>()
                << '\n'
                << std::flush;
    }
    if (schedule.stepCount() == kSteps) break;
  }
}

double accuracy(lz::Module& net, lz::DataLoader loader) {
  double right = 0;
  for (auto [images, labels] : loader) {
    right += lz::sum(lz::equal(lz::argmax(net.forward(prepare(images)), 1), labels)).item<double>();
  }
  return 100 * right / static_cast<double>(loader.dataset()->size());
}

}  // namespace

int main(int argc, char** argv) try {
  const bool mixed = argc == 5 && std::string(argv[4]) == "bf16";
  if (argc != 4 && !mixed)
    throw lz::Error("usage: fashion_mnist WEIGHTS.safetensors DATA_FOLDER OUTPUT.lz [bf16]");
  if (mixed) lz::Executor::global()->setPrecision(lz::Precision::BFloat16);
  const std::string data = argv[2];
  lz::manualSeed(0);
  const auto net = lz::resNet(18);
  net->loadParameters(lz::loadSafetensors(argv[1]));
  net->replaceChild("fc", std::make_shared<lz::Linear>(512, 10));

  fineTune(*net, loadImages(data + "/train", {.batchSize = 64, .shuffle = true}));
  lz::save(*net, argv[3], {.inputs = {lz::input({lz::kFree, 3, 64, 64})}});

  const double percent = accuracy(*lz::Module::load(argv[3]), loadImages(data + "/t10k", {.batchSize = 100}));
  std::cout << "test accuracy: " << percent << "%\n";
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
