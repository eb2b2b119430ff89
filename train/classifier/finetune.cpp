// The recipe of `finetune`: a new head is fitted to the frozen model's features, and then, if asked, more is
// trained.
#include "lazulite/finetune.hpp"

#include <unistd.h>

#include "core/message.hpp"
#include "core/shape_math.hpp"
#include "express/files/lz_layout.hpp"
#include "lazulite/adapt.hpp"
#include "lazulite/nn/init.hpp"
#include "lazulite/ops/ordering.hpp"
#include "lazulite/optim/optimizers.hpp"
#include "lazulite/random_state.hpp"
#include "train/classifier/classifier_package.hpp"
#include "train/classifier/finetune_images.hpp"
#include "train/data/progress_bar.hpp"
#include "train/trainer/prefixed_state.hpp"

namespace lz {
namespace {

namespace fs = std::filesystem;

struct Stage {
  /// Part of its checkpoint's name.
  const char* name;
  /// It makes about `steps` updates, within these numbers of epochs.
  int64_t steps;
  int64_t leastEpochs;
  int64_t mostEpochs;
  double learningRate;
};

/// A step on kept features takes microseconds, so the head gets as many as it needs to converge.
constexpr Stage kHeadStage{"head", 2000, 10, 200, 1e-2};
/// Low enough for a model whose batch norms were folded away.
constexpr Stage kUnfrozenStage{"unfrozen", 200, 3, 20, 1e-4};

bool namesFolder(const fs::path& output) {
  std::error_code missing;
  return fs::is_directory(output, missing) || (!output.empty() && !output.has_filename());
}

fs::path withoutLastSlash(const fs::path& path) { return path.has_filename() ? path : path.parent_path(); }

void requireWritableOutput(const fs::path& model, const fs::path& output) {
  if (output.extension() != ".onnx" && output.extension() != ".lz" && !namesZip(output) &&
      !namesFolder(output)) {
    fail<FileError>("the output \"", output.string(),
                    "\" must end in .onnx or .lz, or for a package in .zip or a slash");
  }
  std::error_code missing;
  if (fs::equivalent(model, namesFolder(output) ? output / kPackagedModel : output, missing))
    fail<FileError>("the output would replace the pretrained model; name another file");
  if (::access(("." / withoutLastSlash(output)).parent_path().c_str(), W_OK) != 0) {
    fail<FileError>("cannot write to the folder of \"", output.string(),
                    "\": ", std::generic_category().message(errno));
  }
}

/// Enlarging an image more than this costs time and gains no accuracy.
constexpr int64_t kMostEnlargement = 4;

int64_t usefulSize(const LabelledImages& images, int64_t largest) {
  constexpr size_t kSampled = 9;
  Ints sides;
  for (size_t i = 0; i < kSampled; ++i) {
    const Shape shape =
        readImage(images.files[i * images.files.size() / kSampled], {.leastSide = largest}).shape();
    sides.push_back(std::min(shape[0], shape[1]));
  }
  std::ranges::sort(sides);
  // Networks halve an image five times.
  return std::clamp<int64_t>(roundUp(kMostEnlargement * sides[kSampled / 2], 32), 64, largest);
}

ImagePreprocessing preprocessingFor(const Module& model, const LabelledImages& images,
                                    const FinetuneOptions& options) {
  ImagePreprocessing preprocessing = preprocessingOf(model);
  const ModuleInfo info = model.info();
  const Type& expected = info.inputs.at(0).value;
  std::optional<int64_t> size = options.imageSize;
  if (!size && !info.metadata.contains("image_preprocessing") && expected.shape[2] == kFree &&
      expected.shape[preprocessing.channelsLast ? 1 : 3] == kFree) {
    size = usefulSize(images, preprocessing.height);
  }
  if (!options.mean.empty()) preprocessing.mean = options.mean;
  if (!options.deviation.empty()) preprocessing.deviation = options.deviation;
  if (size) preprocessing.height = preprocessing.width = preprocessing.resizeTo = *size;
  // One pixel shows whether the settings fit together and fit the model.
  Type sample =
      preprocessing.transform()(Tensor::zeros({DType::UInt8, {1, 1, preprocessing.channels}})).type();
  sample.shape.insert(sample.shape.begin(), kFree);
  if (!expected.accepts(sample)) {
    fail<ShapeError>("the model takes ", expected, ", but the images would be ", sample);
  }
  return preprocessing;
}

Transform augmenting(const ImagePreprocessing& preprocessing) {
  using namespace transforms;
  const auto& [height, width, channels, channelsLast, resizeTo, filter, mean, deviation] = preprocessing;
  // A margin, so that a crop is not enlarged.
  return resizeShorterSide(std::max(height, width) * 5 / 4, filter) |
         randomResizedCrop(height, width, {.area = {0.5, 1}, .filter = filter}) | randomHorizontalFlip() |
         colorJitter({.brightness = {0.8, 1.2}, .contrast = {0.8, 1.2}, .saturation = {0.8, 1.2}}) |
         normalize(mean, deviation, channelsLast);
}

std::string checksumOf(const Module& model) {
  Ints checksums;
  for (const auto& [name, tensor] : model.stateDict()) {
    checksums.push_back(
        static_cast<int64_t>(lzChecksum({static_cast<const std::byte*>(tensor.data()), tensor.bytes()})));
  }
  return message(lzChecksum(std::as_bytes(std::span(checksums))));
}

class Finetuning {
 public:
  Finetuning(const fs::path& model, fs::path output, const FinetuneOptions& options)
      : options_(options), output_(std::move(output)), images_(options) {
    const std::shared_ptr<PipelineModule> pretrained = Module::load(model);
    preprocessing_ = preprocessingFor(*pretrained, images_.training, options);
    model_ = replaceHead(*pretrained, std::ssize(images_.training.classNames));
    head_ = findHead(*model_).parameters;
    for (const std::string& name : head_) init::constant(model_->variable(name), 0);
    for (const std::string& pattern : options.unfreeze)
      model_->unfreeze(pattern);  // throws now, not after a stage
    identity_ = {{"model", checksumOf(*model_)},
                 {"set of images", images_.fingerprint()},
                 {"preprocessing", classifierMetadata({}, preprocessing_).at("image_preprocessing")},
                 {"seed", message(options.seed)}};
  }

  FinetuneResult run() {
    describeImages();
    if (options_.restart) removeCheckpoints();
    manualSeed(options_.seed);
    model_->freeze();
    for (const std::string& name : head_) model_->variable(name).setRequiresGrad(true);
    TrainingResult last = train(kHeadStage, options_.unfreeze.empty());
    FinetuneResult result{.resumed = last.resumed, .skippedFiles = std::ssize(images_.skipped)};
    if (last.ending != Ending::Cancelled && !options_.unfreeze.empty()) last = trainUnfrozen(last);
    if (last.ending == Ending::Cancelled) return result;

    result.finished = true;
    result.classes = countByClass(last.validationOutputs);
    model_->unfreeze();
    for (const auto& [key, text] : classifierMetadata(images_.training.classNames, preprocessing_))
      model_->setMetadata(key, text);
    if (namesZip(output_) || namesFolder(output_)) {
      saveClassifierPackage(*model_, output_);
    } else {
      save(*model_, output_);
    }
    removeCheckpoints();
    return result;
  }

 private:
  void say(const std::string& line) const {
    if (options_.progress) printProgressLine(line);
  }

  void describeImages() const {
    say(message(images_.training.classNames.size(), " classes: ", images_.training.files.size(),
                " images to train on and ", images_.validation.files.size(), " to validate on, at ",
                preprocessing_.width, " x ", preprocessing_.height, " pixels"));
    if (images_.skipped.empty()) return;
    say(message("skipped ", images_.skipped.size(),
                images_.skipped.size() == 1 ? " other file: \"" : " other files, such as \"",
                images_.skipped[0].string(), "\""));
  }

  fs::path checkpointOf(const Stage& stage) const {
    return message(withoutLastSlash(output_).string(), ".", stage.name, ".checkpoint");
  }

  void removeCheckpoints() const {
    std::error_code missing;
    for (const Stage& stage : {kUnfrozenStage, kHeadStage}) fs::remove(checkpointOf(stage), missing);
  }

  DataLoader loaderOf(const LabelledImages& images, bool augment, bool readsOnce,
                      LoaderOptions batching) const {
    ImageDatasetOptions reading{.decoding = preprocessing_.decoding()};
    if (readsOnce || options_.memoryBudget > 0) reading.cacheBytes = 0;
    batching.batchSize = options_.batchSize;
    batching.seed = options_.seed;
    // Each worker holds a batch.
    if (options_.memoryBudget > 0) batching.workers = 0;
    return DataLoader(std::make_shared<ImageDataset>(
                          images, augment ? augmenting(preprocessing_) : preprocessing_.transform(), reading),
                      batching);
  }

  TrainingResult train(const Stage& stage, bool isLast) {
    const bool headOnly = &stage == &kHeadStage;
    const bool augment = isLast && options_.augment;
    // Batch norm would learn noise from a last batch of a few images.
    const bool dropLast = !headOnly && std::ssize(images_.training.files) >= options_.batchSize;
    DataLoader training =
        loaderOf(images_.training, augment, headOnly && !augment, {.shuffle = true, .dropLast = dropLast});
    DataLoader validation = loaderOf(images_.validation, false, headOnly, {});
    const bool validates = validation.size() > 0;

    // With augmentation every step runs the whole model.
    const Stage& length = augment ? kUnfrozenStage : stage;
    int64_t epochs =
        std::clamp(ceilDivide(length.steps, training.size()), length.leastEpochs, length.mostEpochs);
    double rate = stage.learningRate;
    if (isLast) {
      epochs = options_.epochs.value_or(epochs);
      rate = options_.learningRate.value_or(rate);
    }
    if (epochs < 1 || epochs > kMaxElements / training.size())
      fail("the number of epochs cannot be ", epochs);
    say(message("training ", headOnly ? "the new head" : "the unfrozen layers", ": ",
                model_->info().trainableCount, " parameters, ", epochs, epochs == 1 ? " epoch" : " epochs"));

    AdamW optimizer(model_->parameters(), {.lr = rate});
    Schedule schedule = Schedule::oneCycle(
        optimizer, {.steps = epochs * training.size(), .warmupShare = 0.1, .cycleMomentum = false});
    std::map<std::string, std::string> identity = identity_;
    identity["recipe"] = message(epochs, " epochs at a rate of ", rate, augment ? " with augmentation" : "",
                                 " on ", model_->info().trainableCount, " parameters");
    Trainer trainer(*model_, optimizer,
                    {.epochs = epochs,
                     .metrics = {metrics::accuracy()},
                     .schedule = &schedule,
                     // The head has one optimum, and the last epoch is the nearest to it.
                     .keepBest = validates && !headOnly,
                     .checkpoint = checkpointOf(stage),
                     .checkpointSeconds = options_.checkpointSeconds,
                     .checkpointParts = {.frozenParameters = false, .identity = identity},
                     .log = isLast ? options_.log : fs::path(),
                     .curves = isLast ? options_.curves : fs::path(),
                     .progress = options_.progress,
                     .cancelled = options_.cancelled,
                     .memoryBudget = options_.memoryBudget,
                     .predictValidation = validates});
    try {
      return validates ? trainer.fit(training, validation) : trainer.fit(training);
    } catch (const Error& error) {
      if (!std::string_view(error.what()).starts_with("cannot load the checkpoint")) throw;
      fail<FileError>(error.what(), ". Run it as before to go on, or add --restart to begin anew");
    }
  }

  /// Goes back to the head's stage if that got more validation images right.
  TrainingResult trainUnfrozen(const TrainingResult& headStage) {
    for (const std::string& pattern : options_.unfreeze) model_->unfreeze(pattern);
    const TensorMap before = changingStateOf(*model_);
    TrainingResult unfrozen = train(kUnfrozenStage, true);
    const auto right = [&](const TrainingResult& stage) {
      return FinetuneResult{.classes = countByClass(stage.validationOutputs)}.total().right;
    };
    if (unfrozen.ending == Ending::Cancelled || right(unfrozen) >= right(headStage)) return unfrozen;
    say("unfreezing made the accuracy worse, so only the new head is kept; a lower learning rate may help");
    model_->loadParameters(before, /*strict=*/false);
    return headStage;
  }

  std::vector<ClassResult> countByClass(const std::vector<Tensor>& validationOutputs) const {
    std::vector<ClassResult> classes;
    for (const std::string& name : images_.training.classNames) classes.push_back({name});
    for (const int64_t label : images_.training.labels) ++classes[label].trainingImages;
    if (validationOutputs.empty()) return classes;
    const Ints guesses = argmax(constant(validationOutputs[0]), 1).toVector<int64_t>();
    for (size_t i = 0; i < guesses.size(); ++i) {
      const int64_t label = images_.validation.labels.at(i);
      ++classes[label].validationImages;
      classes[label].right += guesses[i] == label ? 1 : 0;
    }
    return classes;
  }

  const FinetuneOptions& options_;
  fs::path output_;
  FinetuneImages images_;
  ImagePreprocessing preprocessing_;
  std::shared_ptr<PipelineModule> model_;
  std::vector<std::string> head_;
  std::map<std::string, std::string> identity_;
};

}  // namespace

FinetuneResult finetune(const fs::path& model, const fs::path& output, const FinetuneOptions& options) {
  requireWritableOutput(model, output);
  return Finetuning(model, output, options).run();
}

}  // namespace lz
