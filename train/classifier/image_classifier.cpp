// Prepares a photo for a model, and ranks the classes by the model's answer.
#include "lazulite/image_classifier.hpp"

#include <cmath>
#include <numeric>

#include "core/message.hpp"
#include "lazulite/grad.hpp"
#include "lazulite/ops/reduction.hpp"

namespace lz {
namespace {

/// Whether the model ends in a softmax of its own.
bool areProbabilities(const std::vector<double>& scores) {
  return std::ranges::min(scores) >= 0 &&
         std::abs(std::accumulate(scores.begin(), scores.end(), -1.0)) < 1e-3;
}

}  // namespace

DecodeOptions ImagePreprocessing::decoding() const {
  // With half as many pixels again, it is the filter that decides the result, and not the decoder.
  const int64_t side = std::min(std::max({resizeTo, height, width}), kMaxImagePixels);
  return {.channels = channels, .leastSide = side * 3 / 2};
}

Transform ImagePreprocessing::transform() const {
  using namespace transforms;
  return (resizeTo == 0 ? resize(height, width, filter)
                        : resizeShorterSide(resizeTo, filter) | centerCrop(height, width)) |
         normalize(mean, deviation, channelsLast);
}

std::vector<Prediction> topPredictions(const Tensor& output, const std::vector<std::string>& classNames,
                                       int64_t top) {
  if (top < 1) fail("classify: the number of classes to give must be at least 1, not ", top);
  const int64_t count = output.count();
  if (count < 2 || std::ranges::max(output.shape()) != count ||
      (!classNames.empty() && std::ssize(classNames) != count)) {
    fail<ShapeError>("classify: the model gives ", output.type(), ", not one score for each class");
  }
  std::vector<double> scores = output.toVector<double>();
  if (!areProbabilities(scores)) scores = softmax(constant(scores, {count})).toVector<double>();

  std::vector<Prediction> ranked;
  for (int64_t index = 0; index < count; ++index) {
    if (std::isnan(scores[index])) fail("classify: the model's scores are not finite");
    ranked.push_back({index, classNames.empty() ? std::to_string(index) : classNames[index], scores[index]});
  }
  std::ranges::stable_sort(ranked, std::greater(), &Prediction::probability);
  ranked.resize(std::min(top, count));
  return ranked;
}

ImageClassifier::ImageClassifier(ModulePtr model) : model_(std::move(model)) {
  if (!model_) fail("ImageClassifier: the model is null");
  preprocessing_ = preprocessingOf(*model_);
  classNames_ = classNamesOf(*model_);
}

Tensor ImageClassifier::prepare(const std::filesystem::path& image) const {
  const Tensor sample = preprocessing_.transform()(readImage(image, preprocessing_.decoding()));
  Shape shape = sample.shape();
  shape.insert(shape.begin(), 1);
  const std::vector<Named<Type>> declared = model_->info().inputs;
  return sample.reshaped(shape).to(declared.empty() ? sample.dtype() : declared[0].value.dtype);
}

std::vector<Prediction> ImageClassifier::classify(const std::filesystem::path& image, int64_t top) const {
  if (model_->getIsTraining()) fail("classify: the model is in training mode; switch it to eval mode first");
  const NoGrad noGrad;
  const Tensor output = model_->forward(VARPS{constant(prepare(image))}).at(0).read();
  return topPredictions(output, classNames_, top);
}

}  // namespace lz
