// Trains LeNet on the handwritten digits 0 to 4, saves it, and fine-tunes the saved model on 5 to 9.
// The digits are MNIST's (LeCun, Cortes and Burges), as lines of 784 pixels and a label between commas.
#include <fstream>
#include <iomanip>
#include <iostream>
#include <lazulite/lazulite.hpp>

namespace {

struct Digits {
  lz::VARP images;
  lz::VARP labels;
};

struct Split {
  Digits training;
  Digits heldOut;
};

Digits readDigits(const std::string& path) {
  std::ifstream file(path);
  std::vector<float> numbers;
  for (int number = 0; file >> number; file.ignore()) numbers.push_back(static_cast<float>(number));
  if (numbers.empty()) throw lz::FileError("cannot read digits from " + path);
  const lz::VARPS columns =
      lz::split(lz::reshape(lz::constant(numbers, {std::ssize(numbers)}), {-1, 785}), {784, 1}, 1);
  return {lz::reshape(columns[0] / 255, {-1, 1, 28, 28}),
          lz::cast(lz::flatten(columns[1]), lz::DType::Int64)};
}

/// The five digits from `first` on, labelled 0 to 4, shuffled, and with a fifth of them held out.
Split fiveDigits(const Digits& all, int first) {
  lz::VARP rows = lz::flatten(lz::nonzero(lz::logicalAnd(all.labels >= first, all.labels < first + 5)));
  rows = lz::take(rows, lz::randomPermutation(rows.count()));
  const lz::VARPS parts = lz::split(rows, {-1, rows.count() / 5});
  const auto pick = [&](const lz::VARP& part) {
    return Digits{lz::take(all.images, part), lz::take(all.labels, part) - first};
  };
  return {pick(parts[0]), pick(parts[1])};
}

void train(lz::Module& net, const Digits& digits, int epochs) {
  lz::DataLoader loader({digits.images.read(), digits.labels.read()},
                        {.batchSize = 32, .shuffle = true, .progress = true});
  lz::AdamW optimizer(net.parameters(), {.lr = 2e-3});
  lz::Schedule schedule = lz::Schedule::oneCycle(optimizer, {.steps = epochs * loader.size()});
  net.setIsTraining(true);
  for (int epoch = 0; epoch < epochs; ++epoch) {
    for (auto [images, labels] : loader) {
      optimizer.step(lz::crossEntropy(net.forward(images), labels));
      schedule.step();
    }
  }
}

lz::VARP predict(lz::Module& net, const lz::VARP& images) {
  net.setIsTraining(false);
  return lz::argmax(net.forward(images), 1);
}

float accuracy(lz::Module& net, const Digits& digits) {
  const lz::VARP right = lz::equal(predict(net, digits.images), digits.labels);
  return 100 * lz::mean(lz::cast(right, lz::DType::Float32)).item<float>();
}

void run(const std::string& digitsPath, const std::filesystem::path& folder) {
  lz::manualSeed(0);
  const Digits all = readDigits(digitsPath);
  const Split low = fiveDigits(all, 0);
  const Split high = fiveDigits(all, 5);
  const lz::VARP image = lz::input({lz::kFree, 1, 28, 28}, lz::DType::Float32, "image");
  std::filesystem::create_directories(folder);
  std::cout << std::fixed << std::setprecision(1);

  // Naming an inner tensor lets whoever loads the file cut the model there.
  const auto net = lz::leNet(5);
  net->replaceChild("relu6", std::make_shared<lz::Lambda>(
                                 [](const lz::VARP& x) { return lz::relu6(x).setName("features"); }));
  train(*net, low.training, 3);
  lz::save(*net, folder / "digits_0_to_4.lz", {.inputs = {image}});
  std::cout << "trained on digits 0 to 4: " << accuracy(*net, low.heldOut) << "% on held-out ones\n";

  lz::Sequential tuned(lz::Module::load(folder / "digits_0_to_4.lz", {.outputs = {"features"}}),
                       lz::Linear(500, 5));
  const float before = accuracy(tuned, high.heldOut);
  std::cout << "loaded it with a new head; fine-tuning on digits 5 to 9\n";
  train(tuned, high.training, 4);
  lz::save(tuned, folder / "digits_5_to_9.lz", {.inputs = {image}});

  const auto reloaded = lz::Module::load(folder / "digits_5_to_9.lz");
  std::cout << "saved and reloaded " << (folder / "digits_5_to_9.lz").string() << "\nit reads  ";
  for (const int digit : (predict(*reloaded, lz::slice(high.heldOut.images, 0, 0, 20)) + 5).toVector<int>()) {
    std::cout << ' ' << digit;
  }
  std::cout << "\nthey are  ";
  for (const int digit : (lz::slice(high.heldOut.labels, 0, 0, 20) + 5).toVector<int>())
    std::cout << ' ' << digit;
  std::cout << "\nheld-out accuracy: " << before << "% -> " << accuracy(*reloaded, high.heldOut) << "%\n";
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) throw lz::Error("usage: digits DIGITS.csv OUTPUT_FOLDER");
  run(argv[1], argv[2]);
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
