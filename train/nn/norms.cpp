// Normalisation layers.
#include "lazulite/nn/norms.hpp"

#include "express/apply.hpp"
#include "lazulite/ops/creation.hpp"
#include "lazulite/ops/normalization.hpp"
#include "train/nn/layer_checks.hpp"

namespace lz {

NormLayer::NormLayer(std::string type, Shape shape, double epsilon, bool hasWeight, bool hasBias)
    : Module(std::move(type)), epsilon(epsilon), shape_(std::move(shape)) {
  for (const int64_t size : shape_) requireAtLeast(0, this->type(), "a size", size);
  weight = addParameter("weight", hasWeight ? ones(shape_) : VARP());
  bias = addParameter("bias", hasBias ? zeros(shape_) : VARP());
}

std::string NormLayer::settings() const {
  return message(shape_.size() == 1 ? message(shape_[0]) : message(shape_), ", eps=", epsilon);
}

const VARP& NormLayer::checkedInput(const VARPS& inputs, int64_t axis) const {
  requireInputs(inputs, 1, 1);
  // The op checks the input against a weight, and names that.
  if (weight) return inputs[0];
  const Shape& shape = declaredType(inputs[0]).shape;
  const int64_t first = axis < 0 ? axis + std::ssize(shape) : axis;
  const auto fits = [](int64_t expected, int64_t given) { return given == expected || given == kFree; };
  if (first < 0 || first + shape_.size() > shape.size() ||
      !std::equal(shape_.begin(), shape_.end(), shape.begin() + first, fits)) {
    fail<ShapeError>(type(), ": the input has shape ", shape, " but needs the sizes ", shape_, " from axis ",
                     axis);
  }
  return inputs[0];
}

BatchNorm::BatchNorm(int64_t channels, const BatchNormLayerOptions& options)
    : NormLayer("BatchNorm", {channels}, options.epsilon, options.affine, options.affine),
      momentum(options.momentum) {
  runningMean = addBuffer("running_mean", options.trackRunningStatistics ? zeros(shape_) : VARP());
  runningVariance = addBuffer("running_var", options.trackRunningStatistics ? ones(shape_) : VARP());
}

VARPS BatchNorm::onForward(const VARPS& inputs) {
  return {batchNorm(checkedInput(inputs, 1), runningMean, runningVariance, weight, bias,
                    {getIsTraining(), momentum, epsilon})};
}

VARPS LayerNorm::onForward(const VARPS& inputs) {
  const auto axes = static_cast<int>(shape_.size());
  return {layerNorm(checkedInput(inputs, -axes), axes, weight, bias, epsilon)};
}

VARPS RMSNorm::onForward(const VARPS& inputs) {
  const auto axes = static_cast<int>(shape_.size());
  return {rmsNorm(checkedInput(inputs, -axes), axes, weight, epsilon)};
}

GroupNorm::GroupNorm(int64_t groups, int64_t channels, double epsilon, bool affine)
    : NormLayer("GroupNorm", {channels}, epsilon, affine, affine), groups_(groups) {
  requireDivides(type(), groups, "groups", channels, "channels");
}

VARPS GroupNorm::onForward(const VARPS& inputs) {
  return {groupNorm(checkedInput(inputs, 1), groups_, weight, bias, epsilon)};
}

VARPS InstanceNorm::onForward(const VARPS& inputs) {
  return {instanceNorm(checkedInput(inputs, 1), weight, bias, epsilon)};
}

}  // namespace lz
