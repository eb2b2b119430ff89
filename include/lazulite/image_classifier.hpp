// From a photo to a label, with the class names and the preprocessing that a model carries in its metadata.
#pragma once

#include "lazulite/image.hpp"
#include "lazulite/module.hpp"

namespace lz {

struct ImagePreprocessing {
  int64_t height = 224;
  int64_t width = 224;
  int channels = 3;
  bool channelsLast = false;
  /// The shorter side is resized to this, and the centre is cropped. 0 stretches the whole image instead.
  int64_t resizeTo = 0;
  ImageFilter filter = ImageFilter::Bilinear;
  /// On a scale of 0 to 1. These are ImageNet's.
  std::vector<float> mean = {0.485F, 0.456F, 0.406F};
  std::vector<float> deviation = {0.229F, 0.224F, 0.225F};

  DecodeOptions decoding() const;
  /// From a decoded image to one sample of the model's input.
  Transform transform() const;
};

/// What the model's metadata says, or else the defaults, fitted to the shape of its input.
ImagePreprocessing preprocessingOf(const Module& model);
/// Empty if the metadata names none.
std::vector<std::string> classNamesOf(const Module& model);
/// The entries "class_names" and "image_preprocessing", for `SaveOptions::metadata`.
std::map<std::string, std::string> classifierMetadata(const std::vector<std::string>& classNames,
                                                      const ImagePreprocessing& preprocessing);

struct Prediction {
  int64_t index = 0;
  /// The class's name, or else its number.
  std::string label;
  double probability = 0;
};

/// The `top` likeliest classes, the best first, from one sample's scores or probabilities.
std::vector<Prediction> topPredictions(const Tensor& output, const std::vector<std::string>& classNames,
                                       int64_t top = 1);

/// Threads may share one, if they may share its model.
class ImageClassifier {
 public:
  /// The model, in eval mode, has one input; its first output holds scores or probabilities.
  explicit ImageClassifier(ModulePtr model);

  /// The model's input: a batch of this one image.
  Tensor prepare(const std::filesystem::path& image) const;
  /// The `top` likeliest classes, the best first.
  std::vector<Prediction> classify(const std::filesystem::path& image, int64_t top = 1) const;

 private:
  ModulePtr model_;
  ImagePreprocessing preprocessing_;
  std::vector<std::string> classNames_;
};

}  // namespace lz
