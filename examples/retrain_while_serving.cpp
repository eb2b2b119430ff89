// Retrains an ONNX image classifier on a folder of photos while a second thread goes on answering with it.
// After a power cut, the same command goes on from the last checkpoint. docs/on-device.md is its guide.
#include <csignal>
#include <iostream>
#include <lazulite/adapt.hpp>
#include <lazulite/image_classifier.hpp>
#include <lazulite/image_dataset.hpp>
#include <lazulite/lazulite.hpp>
#include <lazulite/serving.hpp>
#include <lazulite/trainer.hpp>
#include <thread>

namespace {

constexpr int64_t kEpochs = 10;
constexpr int64_t kBatchSize = 16;

std::atomic<bool> shuttingDown = false;

/// Stands for the box's real work, such as a camera's loop: labels one photo again and again.
void serve(const std::stop_token& stop, const lz::ServedModel& served,
           const std::filesystem::path& photo) try {
  for (int64_t shownVersion = 0; !stop.stop_requested();
       std::this_thread::sleep_for(std::chrono::milliseconds(20))) {
    const auto [model, version] = served.snapshot();
    const lz::Prediction best = lz::ImageClassifier(model).classify(photo)[0];
    if (version == shownVersion) continue;
    std::cout << "version " << version << " says " << best.label << '\n';
    shownVersion = version;
  }
} catch (const lz::Error& error) {
  std::cerr << "serving stopped: " << error.what() << '\n';
}

lz::Transform augmenting(const lz::ImagePreprocessing& input) {
  using namespace lz::transforms;
  return resizeShorterSide(input.height * 5 / 4) |
         randomResizedCrop(input.height, input.width, {.area = {0.6, 1}}) | randomHorizontalFlip() |
         normalize(input.mean, input.deviation, input.channelsLast);
}

lz::DataLoader loaderOf(const lz::LabelledImages& photos, const lz::Transform& transform,
                        const lz::DecodeOptions& decoding, bool training) {
  // Batch norm would learn noise from a last batch of a few photos.
  const bool dropLast = training && std::ssize(photos.files) >= kBatchSize;
  return lz::DataLoader(
      std::make_shared<lz::ImageDataset>(photos, transform, lz::ImageDatasetOptions{decoding}),
      {.batchSize = kBatchSize, .shuffle = training, .dropLast = dropLast});
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 4) throw lz::Error("usage: retrain_while_serving MODEL.onnx PHOTO_FOLDER OUTPUT.onnx");
  const std::string output = argv[3];
  std::signal(SIGTERM, [](int) { shuttingDown = true; });
  lz::manualSeed(0);

  const lz::LabelledImages photos = lz::findImages(argv[2]);
  const auto current = lz::Module::load(argv[1]);
  lz::ServedModel served(*current);
  const std::jthread server(serve, std::cref(served), photos.files[0]);

  const lz::ImagePreprocessing input = lz::preprocessingOf(*current);
  const auto model = lz::replaceHead(*current, std::ssize(photos.classNames));
  for (const auto& [key, text] : lz::classifierMetadata(photos.classNames, input))
    model->setMetadata(key, text);

  const lz::HoldOut parts = lz::holdOutByClass(photos.labels, 0.2);
  lz::DataLoader training =
      loaderOf(photos.subset(parts.training), augmenting(input), input.decoding(), true);
  lz::DataLoader validation =
      loaderOf(photos.subset(parts.validation), input.transform(), input.decoding(), false);

  lz::AdamW optimizer(model->parameters(), {.lr = 5e-4});
  lz::Schedule schedule = lz::Schedule::oneCycle(optimizer, {.steps = kEpochs * training.size()});
  lz::Trainer trainer(*model, optimizer,
                      {.epochs = kEpochs,
                       .metrics = {lz::metrics::accuracy()},
                       .schedule = &schedule,
                       .checkpoint = output + ".checkpoint",
                       .checkpointSteps = 5,
                       .onEpoch = [&](const lz::EpochReport&) { served.publish(*model); },
                       .cancelled = &shuttingDown});
  if (trainer.fit(training, validation).ending == lz::Ending::Cancelled) return 0;

  served.publish(*model);
  lz::save(*model, output);
  std::cout << "saved " << output << '\n';
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
