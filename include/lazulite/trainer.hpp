// The training loop, with validation, early stopping, checkpoints and logs.
#pragma once

#include <atomic>

#include "lazulite/checkpoint.hpp"

namespace lz {

/// One number for a batch: the mean over its samples.
using BatchScore = std::function<VARP(const VARPS& outputs, const VARPS& targets)>;

struct Metric {
  std::string name;
  BatchScore score;
  bool higherIsBetter = true;
};

/// These compare the first output with the first target.
namespace metrics {
/// "accuracy", or "top5_accuracy" and so on. Classes lie along axis 1, and labels below 0 do not count.
Metric accuracy(int64_t top = 1);
/// "mae".
Metric meanAbsoluteError();
}  // namespace metrics

/// "loss" and each metric, as means over the samples.
using Scores = std::map<std::string, double>;

struct StepReport {
  /// Both count from 1, and steps go on across epochs.
  int64_t epoch = 0;
  int64_t step = 0;
  /// NaN for a skipped step.
  double loss = 0;
  /// Why the step was skipped, or empty if it updated the model.
  std::string skipped = {};
};

struct EpochReport {
  int64_t epoch = 0;
  /// Since the start of the run; the skipped ones are among the steps.
  int64_t steps = 0;
  int64_t skippedSteps = 0;
  double seconds = 0;
  /// Of the first group, at the end of the epoch.
  double learningRate = 0;
  Scores training = {};
  Scores validation = {};
};

struct TrainerOptions {
  int64_t epochs = 1;
  /// A batch's last `targets` fields go to the loss, and the others to the model.
  size_t targets = 1;
  /// Left out, it is the cross-entropy of the first output and the first target.
  BatchScore loss = {};
  /// Takes the place of the model's `forward`, as to add a teacher's outputs.
  std::function<VARPS(const VARPS& inputs)> forward = {};
  std::vector<Metric> metrics = {};
  /// Stepped after each update.
  Schedule* schedule = nullptr;
  /// The number of batches whose gradients make one update.
  int64_t accumulate = 1;

  /// A step whose loss, or with this on whose gradients, are not finite is reported and changes nothing.
  bool guardGradients = true;
  /// More than this many in a row end the run with `NonFiniteLoss`.
  int64_t maxSkippedSteps = 10;

  /// "loss" or a metric's name: what ranks the epochs, on the validation data if there is any.
  std::string monitor = "loss";
  /// Stops after this many epochs in a row that do not beat the best by more than `minImprovement`.
  std::optional<int64_t> patience = {};
  double minImprovement = 0;
  /// Whether the model ends with the best epoch's weights. Left out, it does if there is validation data.
  std::optional<bool> keepBest = {};

  /// If the file exists, the run goes on from it. It is written at the end, on `cancel`, and in between
  /// whenever that many seconds or steps have passed; 0 turns either off.
  std::filesystem::path checkpoint = {};
  double checkpointSeconds = 60;
  int64_t checkpointSteps = 0;
  /// The Trainer adds its schedule, its loader and its own state.
  CheckpointParts checkpointParts = {};

  /// A CSV file with a row for each epoch, and an SVG file of the curves.
  std::filesystem::path log = {};
  std::filesystem::path curves = {};
  /// On the standard error stream: a bar if that is a terminal, and lines of scores.
  bool progress = true;
  std::function<void(const StepReport&)> onStep = {};
  std::function<void(const EpochReport&)> onEpoch = {};
  /// Setting it has the effect of `cancel`.
  const std::atomic<bool>* cancelled = nullptr;

  /// Runs the layers before the first trainable parameter in eval mode. If the data set is repeatable, their
  /// features are computed once and kept, unless they take more than `featureCacheBytes`.
  bool frozenTrunk = true;
  size_t featureCacheBytes = size_t{1} << 30;
  /// In megabytes: the executor's budget while `fit` runs. Kept features take at most a quarter of it.
  size_t memoryBudget = 0;
  /// Whether the result holds `validationOutputs`.
  bool predictValidation = false;
};

enum class Ending : uint8_t { Finished, StoppedEarly, Cancelled };

struct TrainingResult {
  Ending ending = Ending::Finished;
  /// With the epochs from before the checkpoint.
  std::vector<EpochReport> history;
  /// 0 if there is none.
  int64_t bestEpoch = 0;
  bool resumed = false;
  /// What `predict` would give for the validation data, at less cost.
  std::vector<Tensor> validationOutputs;
};

/// The model and the optimizer must outlive it. Each call leaves the model in the mode in which it found it.
class Trainer {
 public:
  Trainer(Module& model, Optimizer& optimizer, TrainerOptions options = {});

  TrainingResult fit(DataLoader& training) { return fit(training, nullptr); }
  TrainingResult fit(DataLoader& training, DataLoader& validation) { return fit(training, &validation); }
  /// Ends the running or the next `fit` after its current batch. Any thread or a signal handler may call it.
  void cancel() { cancelled_ = true; }

  Scores evaluate(DataLoader& loader);
  /// Each output for all samples, in the data set's order. Batches have their targets, as for `fit`.
  std::vector<Tensor> predict(const DataLoader& loader);

 private:
  TrainingResult fit(DataLoader& training, DataLoader* validation);

  Module& model_;
  Optimizer& optimizer_;
  TrainerOptions options_;
  std::atomic<bool> cancelled_ = false;
};

}  // namespace lz
