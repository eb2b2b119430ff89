// Smaller and faster copies of a model: narrow weights, int8 activations, and training with their rounding.
#pragma once

#include "lazulite/module.hpp"
#include "lazulite/narrow.hpp"

namespace lz {

/// What convolutions and dense layers multiply their weights with.
enum class Activations : uint8_t {
  Float32,
  /// Int8, with a scale that each call finds for each row or image.
  Dynamic,
  /// Int8, with one scale for each tensor, found from samples.
  Static,
};
/// "float32", "dynamic" or "static".
Activations activationsNamed(std::string_view name);

/// How static activations get their range.
enum class Calibration : uint8_t {
  /// From the least to the greatest value seen.
  MinMax,
  /// The part of that range with the least squared error, which clips rare outliers.
  LeastError,
};
/// "minmax" or "mse".
Calibration calibrationNamed(std::string_view name);

struct QuantizeOptions {
  /// Their format, and the layers. Int8 activations need int8 weights without groups.
  NarrowOptions weights = {};
  Activations activations = Activations::Float32;
  Calibration calibration = Calibration::LeastError;
};

/// Each is the inputs of one call.
using SampleBatches = std::vector<VARPS>;

/// A quantised copy of `model`, in eval mode. Static activations are calibrated on all `samples`. A module
/// that is defined in code is traced over the first; without one, only its layers' weights can be made
/// narrow.
ModulePtr quantize(Module& model, const QuantizeOptions& options = {}, const SampleBatches& samples = {});

struct QuantizationAwareOptions {
  /// As in `NarrowOptions`.
  std::vector<std::string> targets = {};
  std::vector<std::string> exclude = {};
  Calibration calibration = Calibration::LeastError;
};

/// A copy of `model`, in training mode, that rounds weights and activations as a static int8 model does. Its
/// parameters are floats, and gradients pass straight through the rounding. The activations' ranges are
/// calibrated on `samples`, and then stay.
ModulePtr prepareQuantizationAware(Module& model, const SampleBatches& samples,
                                   const QuantizationAwareOptions& options = {});
/// The int8 model that computes what such a copy now computes in eval mode.
ModulePtr finishQuantizationAware(Module& prepared);

struct QuantizationReport {
  /// Of all parameters, buffers and constants.
  int64_t originalBytes = 0;
  int64_t quantizedBytes = 0;
  /// The median of calls on the first batch.
  double originalSeconds = 0;
  double quantizedSeconds = 0;
  /// Over all floating-point outputs: the largest difference, and the differences' norm over the original's.
  double largestError = 0;
  double relativeError = 0;
  /// The share of the first output's rows whose greatest element is the same one. Nothing unless it has rows.
  std::optional<double> agreement;
};

/// Runs both in eval mode on `samples`, and times each for about `seconds`.
QuantizationReport compareQuantized(Module& original, Module& quantized, const SampleBatches& samples,
                                    double seconds = 0.5);

}  // namespace lz
