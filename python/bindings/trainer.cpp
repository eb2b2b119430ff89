// Checkpoints, the Trainer, and classifiers of images. `lazulite._training` wraps the first two.
#include <pybind11/functional.h>
#include <pybind11/stl/filesystem.h>

#include "lazulite/finetune.hpp"
#include "lazulite/grad.hpp"
#include "package.hpp"

namespace lz::python {
namespace {

using OptionalPath = std::optional<Path>;
using Identity = std::map<std::string, std::string>;

void bindCheckpoints(py::module_& top) {
  using Functions = std::pair<std::function<TensorMap()>, std::function<void(const TensorMap&)>>;
  py::class_<CheckpointParts>(top, "_CheckpointParts")
      .def(py::init([](Schedule* schedule, DataLoader* loader, const std::map<std::string, Functions>& others,
                       bool frozen, bool random, const Identity& identity) {
        CheckpointParts parts{schedule, loader, {}, frozen, random, identity};
        for (const auto& [name, functions] : others) parts.others[name] = {functions.first, functions.second};
        return parts;
      }));
  top.def(
         "_save_checkpoint",
         [](const Path& path, const Module& model, const Optimizer* optimizer, const CheckpointParts& parts) {
           optimizer ? saveCheckpoint(path, model, *optimizer, parts) : saveCheckpoint(path, model, parts);
         },
         ReleaseGil())
      .def(
          "_load_checkpoint",
          [](const Path& path, Module& model, Optimizer* optimizer, const CheckpointParts& parts) {
            optimizer ? loadCheckpoint(path, model, *optimizer, parts) : loadCheckpoint(path, model, parts);
          },
          ReleaseGil());
}

void bindReports(py::module_& top) {
  py::class_<StepReport>(top, "StepReport", "What `on_step` gets. Epochs and steps count from 1.")
      .def_readonly("epoch", &StepReport::epoch)
      .def_readonly("step", &StepReport::step)
      .def_readonly("loss", &StepReport::loss)
      .def_readonly("skipped", &StepReport::skipped, "Why the step was skipped, or an empty string.");
  py::class_<EpochReport>(top, "EpochReport",
                          "What `on_epoch` gets. Steps and seconds count from the run's start.")
      .def_readonly("epoch", &EpochReport::epoch)
      .def_readonly("steps", &EpochReport::steps)
      .def_readonly("skipped_steps", &EpochReport::skippedSteps)
      .def_readonly("seconds", &EpochReport::seconds)
      .def_readonly("lr", &EpochReport::learningRate)
      .def_readonly("training", &EpochReport::training,
                    "The loss and the metrics by name, as means over the samples.")
      .def_readonly("validation", &EpochReport::validation, "The same on the validation data.");
  py::class_<TrainingResult>(top, "TrainingResult", "What `Trainer.fit` gives.")
      .def_readonly("history", &TrainingResult::history, py::return_value_policy::copy)
      .def_readonly("best_epoch", &TrainingResult::bestEpoch)
      .def_readonly("resumed", &TrainingResult::resumed)
      .def_property_readonly(
          "ending",
          [](const TrainingResult& result) {
            return std::array{"finished", "stopped early", "cancelled"}[static_cast<int>(result.ending)];
          },
          "\"finished\", \"stopped early\" or \"cancelled\".");
}

void bindTrainerClass(py::module_& top) {
  py::class_<Metric>(top, "_Metric").def(py::init<std::string, BatchScore, bool>());
  top.def("_accuracy", metrics::accuracy).def("_mean_absolute_error", metrics::meanAbsoluteError);
  using Options = TrainerOptions;
  py::class_<Options>(top, "_TrainerOptions")
      .def(py::init())
      .def_readwrite("epochs", &Options::epochs)
      .def_readwrite("targets", &Options::targets)
      .def_readwrite("loss", &Options::loss)
      .def_readwrite("forward", &Options::forward)
      .def_readwrite("metrics", &Options::metrics)
      .def_readwrite("schedule", &Options::schedule)
      .def_readwrite("accumulate", &Options::accumulate)
      .def_readwrite("guard_gradients", &Options::guardGradients)
      .def_readwrite("max_skipped_steps", &Options::maxSkippedSteps)
      .def_readwrite("monitor", &Options::monitor)
      .def_readwrite("patience", &Options::patience)
      .def_readwrite("min_improvement", &Options::minImprovement)
      .def_readwrite("keep_best", &Options::keepBest)
      .def_readwrite("checkpoint", &Options::checkpoint)
      .def_readwrite("checkpoint_seconds", &Options::checkpointSeconds)
      .def_readwrite("checkpoint_steps", &Options::checkpointSteps)
      .def_readwrite("checkpoint_parts", &Options::checkpointParts)
      .def_readwrite("log", &Options::log)
      .def_readwrite("curves", &Options::curves)
      .def_readwrite("progress", &Options::progress)
      .def_readwrite("on_step", &Options::onStep)
      .def_readwrite("on_epoch", &Options::onEpoch)
      .def_readwrite("frozen_trunk", &Options::frozenTrunk)
      .def_readwrite("feature_cache_bytes", &Options::featureCacheBytes)
      .def_readwrite("memory_budget", &Options::memoryBudget);
  py::class_<Trainer>(top, "_Trainer")
      .def(py::init<Module&, Optimizer&, Options>())
      .def(
          "fit",
          [](Trainer& trainer, DataLoader& training, DataLoader* validation) {
            return validation ? trainer.fit(training, *validation) : trainer.fit(training);
          },
          ReleaseGil())
      .def("cancel", &Trainer::cancel)
      .def("evaluate", &Trainer::evaluate, ReleaseGil())
      .def("predict", &Trainer::predict, ReleaseGil());
}

FinetuneResult finetuneWith(const Path& model, const Path& output, const Path& data,
                            const OptionalPath& validationData, double share,
                            const std::vector<std::string>& unfreeze, std::optional<int64_t> epochs,
                            std::optional<double> rate, int64_t batchSize, bool augment, uint64_t seed,
                            std::optional<int64_t> imageSize, const std::vector<float>& mean,
                            const std::vector<float>& deviation, bool restart, double checkpointSeconds,
                            size_t memoryBudget, const OptionalPath& log, const OptionalPath& curves,
                            bool progress) {
  return finetune(model, output,
                  {data, validationData.value_or(""), share, unfreeze, epochs, rate, batchSize, augment, seed,
                   imageSize, mean, deviation, restart, checkpointSeconds, memoryBudget, log.value_or(""),
                   curves.value_or(""), progress});
}

void bindClassifiers(py::module_& top) {
  py::class_<ImageClassifier>(
      top, "ImageClassifier",
      "From a photo to a label, with the class names and the preprocessing in a model's metadata.")
      .def(py::init<ModulePtr>(), "model"_a)
      .def("prepare", &ImageClassifier::prepare, "image"_a, ReleaseGil(),
           "The model's input for this one image file.")
      .def(
          "classify",
          [](const ImageClassifier& classifier, const Path& image, int64_t count) {
            std::vector<std::pair<std::string, double>> ranked;
            for (const Prediction& each : classifier.classify(image, count))
              ranked.emplace_back(each.label, each.probability);
            return ranked;
          },
          "image"_a, "top"_a = 1, ReleaseGil(),
          "The likeliest labels with their probabilities, the best first.");
  py::class_<ClassResult>(top, "ClassResult", "How many of a class's images a fine-tune used, and got right.")
      .def_readonly("name", &ClassResult::name)
      .def_readonly("training_images", &ClassResult::trainingImages)
      .def_readonly("validation_images", &ClassResult::validationImages)
      .def_readonly("right", &ClassResult::right);
  py::class_<FinetuneResult>(top, "FinetuneResult", "What `finetune` gives. It prints as a table.")
      .def_readonly("resumed", &FinetuneResult::resumed)
      .def_readonly("classes", &FinetuneResult::classes, py::return_value_policy::copy)
      .def_readonly("skipped_files", &FinetuneResult::skippedFiles)
      .def_property_readonly("total", &FinetuneResult::total)
      .def("__str__", &FinetuneResult::table);
  const FinetuneOptions defaults;
  top.def(
      "finetune", finetuneWith, "model"_a, "output"_a, py::kw_only(), "data"_a,
      "validation_data"_a = py::none(), "validation_share"_a = defaults.validationShare,
      "unfreeze"_a = py::tuple(), "epochs"_a = py::none(), "lr"_a = py::none(),
      "batch_size"_a = defaults.batchSize, "augment"_a = defaults.augment, "seed"_a = defaults.seed,
      "image_size"_a = py::none(), "mean"_a = py::tuple(), "std"_a = py::tuple(),
      "restart"_a = defaults.restart, "checkpoint_seconds"_a = defaults.checkpointSeconds,
      "memory_budget"_a = defaults.memoryBudget, "log"_a = py::none(), "curves"_a = py::none(),
      "progress"_a = defaults.progress, ReleaseGil(),
      "Fits the image classifier in the file `model` to the classes in `data`, as `lazulite finetune` does.");
}

}  // namespace

void bindTrainer(Package& package) {
  bindCheckpoints(package.top);
  bindReports(package.top);
  bindTrainerClass(package.top);
  bindClassifiers(package.top);
}

}  // namespace lz::python
