// One run of the Trainer: epochs of guarded steps, between which everything can be saved.
#include "lazulite/trainer.hpp"

#include <cmath>
#include <set>
#include <utility>

#include "core/message.hpp"
#include "core/shape_math.hpp"
#include "express/graph/context.hpp"
#include "lazulite/ops/elementwise.hpp"
#include "train/trainer/frozen_trunk.hpp"
#include "train/trainer/prefixed_state.hpp"
#include "train/trainer/reporter.hpp"
#include "train/trainer/run_state.hpp"

namespace lz {
namespace {

using Clock = std::chrono::steady_clock;

double secondsSince(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

/// The optimizer's guard and the executor's budget, for as long as a run lasts.
class RunSettings {
 public:
  RunSettings(const Module& model, Optimizer& optimizer, const TrainerOptions& options)
      : optimizer_(optimizer),
        executor_(model.executor()     ? model.executor()
                  : context().executor ? context().executor
                                       : Executor::global()),
        guarded_(optimizer.guardsGradients()),
        budget_(executor_->memoryBudget()) {
    optimizer.setGradientGuard(options.guardGradients);
    if (options.memoryBudget > 0) executor_->setMemoryBudget(options.memoryBudget);
  }
  RunSettings(const RunSettings&) = delete;
  RunSettings& operator=(const RunSettings&) = delete;
  ~RunSettings() {
    optimizer_.setGradientGuard(guarded_);
    executor_->setMemoryBudget(budget_);
  }

  size_t memoryBudget() const { return executor_->memoryBudget(); }

 private:
  Optimizer& optimizer_;
  std::shared_ptr<Executor> executor_;
  bool guarded_;
  size_t budget_;
};

/// For a model that is not split: the frozen layers with running statistics before the first trainable one.
void fixLeadingStatistics(const Module& model) {
  for (const auto& [name, module] : model.namedModules()) {
    const NamedVariables own = module->namedParameters(false);
    if (std::ranges::any_of(own, [](const Named<VARP>& each) { return each.value.requiresGrad(); })) return;
    if (!own.empty() && !module->namedBuffers(false).empty()) module->setIsTraining(false, false);
  }
}

class Run {
 public:
  Run(Module& model, Optimizer& optimizer, const TrainerOptions& options, DataLoader& training,
      DataLoader* validation, std::atomic<bool>& cancelled)
      : model_(model),
        optimizer_(optimizer),
        options_(options),
        cancelled_(cancelled),
        modes_(model),
        settings_(model, optimizer, options),
        scorer_(model, options),
        reporter_(options),
        parameters_(model.parameters()),
        buffers_(model.namedBuffers()),
        training_{.name = "training_features", .source = {&training}},
        validation_{.name = "validation_features", .source = {validation}} {
    // A model that is in training mode may have layers that were left in eval mode on purpose.
    if (!model.getIsTraining()) model.setIsTraining(true);
    state_.firstEpoch = training.epoch();
    state_.trainable = trainableNow();
  }

  TrainingResult toEnd() {
    TrainingResult result{.resumed = resume()};
    while (!isOver() && trainEpoch() && endEpoch()) continue;
    result.ending = !isOver()                    ? Ending::Cancelled
                    : epoch() <= options_.epochs ? Ending::StoppedEarly
                                                 : Ending::Finished;
    if (result.ending != Ending::Cancelled && options_.predictValidation) prepareTrunk();
    saveCheckpoint();
    reporter_.finish(state_.history);
    if (result.ending == Ending::StoppedEarly)
      reporter_.say(message("stopped early: epoch ", state_.bestEpoch, " was the best"));
    if (result.ending != Ending::Cancelled) {
      model_.loadParameters(state_.bestWeights, /*strict=*/false);
      if (options_.predictValidation) {
        result.validationOutputs = scorer_.predict(*validation_.source.loader, validation_.source.features);
      }
    }
    result.history = state_.history;
    result.bestEpoch = state_.bestEpoch;
    return result;
  }

 private:
  struct Data {
    const char* name;
    Source source;
    std::unique_ptr<FeatureCache> cache = nullptr;
    /// From the checkpoint, until there is a cache to take it.
    TensorMap storedCache = {};
  };

  int64_t epoch() const { return std::ssize(state_.history) + 1; }
  bool isOver() const {
    return epoch() > options_.epochs ||
           (options_.patience && epoch() > 1 && epoch() - 1 - state_.bestEpoch >= *options_.patience);
  }
  bool goesOn() const { return !cancelled_ && (options_.cancelled == nullptr || !*options_.cancelled); }

  CheckpointParts checkpointParts() {
    CheckpointParts parts = options_.checkpointParts;
    if (options_.schedule != nullptr) parts.schedule = options_.schedule;
    parts.loader = training_.source.loader;
    parts.others["trainer"] = Stateful::of(state_);
    for (Data* data : {&training_, &validation_}) {
      parts.others[data->name] = {
          [data] { return data->cache ? data->cache->stateDict() : data->storedCache; },
          [data](const TensorMap& state) { data->storedCache = state; }};
    }
    return parts;
  }

  bool resume() {
    std::error_code unreadable;
    if (options_.checkpoint.empty() || !std::filesystem::exists(options_.checkpoint, unreadable))
      return false;
    loadCheckpoint(options_.checkpoint, model_, optimizer_, checkpointParts());
    // A callback may have unfrozen layers by then.
    for (size_t i = 0; i < parameters_.size(); ++i) {
      if (state_.trainable[i] != 0) parameters_[i].setRequiresGrad(true);
    }
    if (state_.trainable != trainableNow()) dropFeatures();
    reporter_.say(message("going on from \"", options_.checkpoint.string(), "\", after step ", state_.steps));
    return true;
  }

  void saveCheckpoint() {
    if (options_.checkpoint.empty()) return;
    countSeconds();
    state_.trainable = trainableNow();
    if (splitFor_ && !trunkIsCurrent()) dropFeatures();
    lz::saveCheckpoint(options_.checkpoint, model_, optimizer_, checkpointParts());
    savedAt_ = Clock::now();
  }

  void saveCheckpointIfDue(bool stepped) {
    if ((stepped && options_.checkpointSteps > 0 && state_.steps % options_.checkpointSteps == 0) ||
        (options_.checkpointSeconds > 0 && secondsSince(savedAt_) >= options_.checkpointSeconds)) {
      saveCheckpoint();
    }
  }

  void countSeconds() { state_.seconds += secondsSince(std::exchange(countedAt_, Clock::now())); }

  std::vector<uint8_t> trainableNow() const {
    std::vector<uint8_t> trainable;
    for (const VARP& parameter : parameters_) trainable.push_back(parameter.requiresGrad() ? 1 : 0);
    return trainable;
  }

  bool trunkIsCurrent() const { return splitFor_ == trainableNow(); }

  void dropFeatures() {
    for (Data* data : {&training_, &validation_}) *data = {data->name, {data->source.loader}};
  }

  /// Splits the model and computes its features, at first and whenever other parameters have been frozen.
  void prepareTrunk() {
    if (trunkIsCurrent()) return;
    if (std::exchange(splitFor_, trainableNow())) dropFeatures();
    if (!state_.bestWeights.empty()) state_.bestWeights.merge(changingStateOf(model_));
    trunkModes_.reset();
    if (options_.frozenTrunk) {
      if (!options_.forward)
        scorer_.parts = splitOffTrunk(model_, *training_.source.loader->dataset(), options_.targets);
      trunkModes_.emplace(model_);
      fixLeadingStatistics(model_);
    }
    if (scorer_.parts.trunk) cacheFeatures();
    training_.storedCache = validation_.storedCache = {};
    reporter_.startBar("training",
                       (options_.epochs + 1 - epoch()) * training_.source.loader->size() - state_.batches);
  }

  void cacheFeatures() {
    size_t bytesLeft = options_.featureCacheBytes;
    if (settings_.memoryBudget() > 0) bytesLeft = std::min(bytesLeft, (settings_.memoryBudget() << 20) / 4);
    int64_t batches = 0;
    for (Data* data : {&training_, &validation_}) {
      if (data->source.loader == nullptr) continue;
      data->cache = FeatureCache::of(*scorer_.parts.trunk, *data->source.loader, options_.targets, bytesLeft);
      if (!data->cache) continue;
      data->cache->loadStateDict(std::exchange(data->storedCache, {}));
      batches += data->cache->batchesLeft();
    }
    if (batches > 0) reporter_.say("computing the frozen layers' features once");
    reporter_.startBar("features", batches);
    for (Data* data : {&training_, &validation_}) {
      if (!data->cache || !goesOn()) continue;
      data->cache->fill([&] {
        reporter_.advance();
        saveCheckpointIfDue(false);
        return goesOn();
      });
      if (data->cache->batchesLeft() == 0) data->source.features = data->cache->dataset();
    }
  }

  /// Returns whether the epoch's batches are all done.
  bool trainEpoch() {
    DataLoader& loader = *training_.source.loader;
    while (goesOn() && state_.batches < loader.size()) {
      prepareTrunk();
      loader.setEpoch(state_.firstEpoch + epoch() - 1, state_.batches);
      for (DataLoader::Epoch batches = training_.source.nextEpoch();
           !batches.done() && goesOn() && trunkIsCurrent();) {
        const StepReport report = step(batches);
        if (options_.onStep) options_.onStep(report);
        saveCheckpointIfDue(true);
      }
    }
    return state_.batches >= loader.size();
  }

  StepReport step(DataLoader::Epoch& batches) {
    const int64_t batchSize = training_.source.loader->options().batchSize;
    const int64_t count = std::min(options_.accumulate, ceilDivide(batches.samplesLeft(), batchSize));
    const int64_t samplesLeftAfter = std::max<int64_t>(batches.samplesLeft() - count * batchSize, 0);
    std::vector<Tensor> statistics;
    for (const Named<VARP>& buffer : buffers_) statistics.push_back(buffer.value.read());

    StepReport report{.epoch = epoch(), .step = ++state_.steps, .loss = NAN};
    try {
      const ScoreSums sums =
          update(batches, count, static_cast<double>(batches.samplesLeft() - samplesLeftAfter));
      const Scores means = sums.means();
      report.loss = means.at("loss");
      state_.sums.add(means, sums.samples);
      state_.skippedInARow = 0;
      if (options_.schedule != nullptr) options_.schedule->step();
    } catch (const NonFiniteLoss& error) {
      optimizer_.zeroGrad();
      for (size_t i = 0; i < buffers_.size(); ++i) buffers_[i].value.write(statistics[i]);
      while (batches.samplesLeft() > samplesLeftAfter) batches.advance();
      report.skipped = error.what();
      noteSkipped(report);
    }
    state_.batches += count;
    reporter_.showEpoch(epoch(), state_.sums.means().at("loss"));
    for (int64_t i = 0; i < count; ++i) reporter_.advance();
    return report;
  }

  /// One update from the next `count` batches, which hold `samples` together.
  ScoreSums update(DataLoader::Epoch& batches, int64_t count, double samples) {
    const GradMode gradMode(true);
    ScoreSums sums;
    for (int64_t i = 0; i < count; ++i, batches.advance()) {
      Scorer::Pass pass = scorer_.forward(training_.source, batches);
      const VARP loss = scorer_.lossOf(pass);
      // A step stores whatever is still held.
      if (options_.metrics.empty()) pass = {};
      const auto weight = static_cast<double>(batches.indices().size());
      if (count == 1) {
        optimizer_.step(loss);
      } else {
        optimizer_.accumulate(loss * (weight / samples));
      }
      sums.add(scorer_.scoresOf(loss, pass), weight);
    }
    if (count > 1) optimizer_.step();
    return sums;
  }

  void noteSkipped(const StepReport& report) {
    ++state_.skippedSteps;
    if (++state_.skippedInARow > options_.maxSkippedSteps) {
      fail<NonFiniteLoss>("Trainer: ", state_.skippedInARow, " steps in a row were not finite, up to step ",
                          report.step, " (", report.skipped,
                          "). Lower the learning rate, or look for NaN in the data");
    }
    reporter_.say(message("skipped step ", report.step, " (", report.skipped, ")"));
  }

  /// Returns false if validation was cancelled.
  bool endEpoch() {
    EpochReport report{.epoch = epoch(),
                       .steps = state_.steps,
                       .skippedSteps = state_.skippedSteps,
                       .learningRate = optimizer_.learningRate(),
                       .training = state_.sums.means()};
    DataLoader* validation = validation_.source.loader;
    if (validation != nullptr) {
      prepareTrunk();
      validation->setEpoch(0);
      const std::optional<Scores> scores = scorer_.evaluate(validation_.source, [&] { return goesOn(); });
      if (!scores) return false;
      report.validation = *scores;
    }
    countSeconds();
    report.seconds = state_.seconds;
    rank(validation != nullptr ? report.validation : report.training);
    state_.history.push_back(report);
    state_.batches = 0;
    state_.sums = {};
    reporter_.epochEnded(state_.history);
    if (options_.onEpoch) options_.onEpoch(report);
    return true;
  }

  void rank(const Scores& scores) {
    const auto metric = std::ranges::find(options_.metrics, options_.monitor, &Metric::name);
    const double sign = metric != options_.metrics.end() && metric->higherIsBetter ? 1 : -1;
    const double score = scores.contains(options_.monitor) ? scores.at(options_.monitor) : NAN;
    if (!std::isfinite(score) ||
        (state_.bestEpoch > 0 && sign * (score - state_.bestScore) <= options_.minImprovement))
      return;
    state_.bestEpoch = epoch();
    state_.bestScore = score;
    state_.bestWeights = options_.keepBest.value_or(validation_.source.loader != nullptr)
                             ? changingStateOf(model_)
                             : TensorMap();
  }

  Module& model_;
  Optimizer& optimizer_;
  const TrainerOptions& options_;
  const std::atomic<bool>& cancelled_;
  ModeKeeper modes_;
  std::optional<ModeKeeper> trunkModes_;
  RunSettings settings_;
  Scorer scorer_;
  Reporter reporter_;
  VARPS parameters_;
  NamedVariables buffers_;
  Data training_;
  Data validation_;
  RunState state_;
  /// Which parameters were trainable when the model was last split.
  std::optional<std::vector<uint8_t>> splitFor_;
  Clock::time_point savedAt_ = Clock::now();
  Clock::time_point countedAt_ = Clock::now();
};

void requireSensible(const TrainerOptions& options, const Optimizer& optimizer) {
  const auto requireAtLeast = [](std::string_view name, auto value, int least) {
    if (!(value >= least)) fail("Trainer: ", name, " must be at least ", least, ", not ", value);
  };
  requireAtLeast("the number of epochs", options.epochs, 1);
  requireAtLeast("the number of batches to accumulate", options.accumulate, 1);
  requireAtLeast("the patience", options.patience.value_or(1), 1);
  requireAtLeast("the least improvement", options.minImprovement, 0);
  requireAtLeast("the number of steps that may be skipped", options.maxSkippedSteps, 0);
  requireAtLeast("the time between checkpoints", options.checkpointSeconds, 0);
  requireAtLeast("the number of steps between checkpoints", options.checkpointSteps, 0);
  std::set<std::string> names{"loss"};
  for (const Metric& metric : options.metrics) {
    if (!metric.score || !names.insert(metric.name).second) {
      fail("Trainer: the metric \"", metric.name, "\" needs a function, and a name of its own");
    }
  }
  if (!names.contains(options.monitor))
    fail("Trainer: \"", options.monitor, "\" is neither \"loss\" nor a metric, so it cannot be monitored");
  if (options.schedule != nullptr && &options.schedule->optimizer() != &optimizer) {
    fail("Trainer: the schedule is another optimizer's");
  }
}

}  // namespace

Trainer::Trainer(Module& model, Optimizer& optimizer, TrainerOptions options)
    : model_(model), optimizer_(optimizer), options_(std::move(options)) {
  requireSensible(options_, optimizer);
}

TrainingResult Trainer::fit(DataLoader& training, DataLoader* validation) {
  if (training.size() == 0) fail("Trainer: the training loader has no batches");
  if (validation != nullptr && validation->size() == 0) fail("Trainer: the validation loader has no batches");
  if (validation == nullptr && options_.predictValidation)
    fail("Trainer: there is no validation data to predict");
  for (const std::filesystem::path& file : {options_.checkpoint, options_.log, options_.curves}) {
    std::error_code unreadable;
    if (!file.has_parent_path() || std::filesystem::is_directory(file.parent_path(), unreadable)) continue;
    fail<FileError>("Trainer: the folder of \"", file.string(), "\" does not exist");
  }
  optimizer_.zeroGrad();
  TrainingResult result = Run(model_, optimizer_, options_, training, validation, cancelled_).toEnd();
  cancelled_ = false;
  return result;
}

Scores Trainer::evaluate(DataLoader& loader) {
  return *Scorer(model_, options_).evaluate({&loader}, [] { return true; });
}

std::vector<Tensor> Trainer::predict(const DataLoader& loader) {
  return Scorer(model_, options_).predict(loader, nullptr);
}

}  // namespace lz
