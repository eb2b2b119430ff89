// Fitting a pretrained image classifier to new classes, from files to a file: `lazulite finetune`.
#pragma once

#include "lazulite/image_classifier.hpp"
#include "lazulite/trainer.hpp"

namespace lz {

struct FinetuneOptions {
  /// What `findImages` takes, or a folder with "train" and perhaps "val" (or "valid", "validation", "test").
  std::filesystem::path data = {};
  /// Without images of its own for it, validation takes this share of each class.
  std::filesystem::path validationData = {};
  double validationShare = 0.2;

  /// Patterns of the parameters to train once the new head has been fitted, such as "layer4.*" or "*".
  std::vector<std::string> unfreeze = {};
  /// These two are for the last stage: the head's, or that of the unfrozen parameters.
  std::optional<int64_t> epochs = {};
  std::optional<double> learningRate = {};
  int64_t batchSize = 32;
  /// Random crops, mirroring and changes of colour in the last stage.
  bool augment = false;
  uint64_t seed = 0;

  /// Left out, these are what `preprocessingOf` gives for the model, or a smaller size for tiny images if the
  /// model leaves the size open.
  std::optional<int64_t> imageSize = {};
  std::vector<float> mean = {};
  std::vector<float> deviation = {};

  /// Discards what an unfinished run has left beside the output, instead of going on from it.
  bool restart = false;
  // These are as in `TrainerOptions`.
  double checkpointSeconds = 30;
  size_t memoryBudget = 0;
  std::filesystem::path log = {};
  std::filesystem::path curves = {};
  bool progress = true;
  const std::atomic<bool>* cancelled = nullptr;
};

struct ClassResult {
  std::string name;
  int64_t trainingImages = 0;
  int64_t validationImages = 0;
  /// Of the validation images.
  int64_t right = 0;
};

struct FinetuneResult {
  /// False if it was cancelled: no output is written then, and the same call goes on later.
  bool finished = false;
  bool resumed = false;
  std::vector<ClassResult> classes;
  int64_t skippedFiles = 0;

  /// The sums over the classes, named "all".
  ClassResult total() const;
  /// The accuracy by class, as text.
  std::string table() const;
};

/// `output` ends in ".onnx" or ".lz", and gets the class names and the preprocessing, for `ImageClassifier`.
/// One that ends in ".zip" or names a folder becomes a package for `Pipeline`.
/// It sets the process's random seed.
FinetuneResult finetune(const std::filesystem::path& model, const std::filesystem::path& output,
                        const FinetuneOptions& options);

}  // namespace lz
