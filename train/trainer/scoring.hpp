// From a batch to the model's outputs and their scores, in training and in evaluation.
#pragma once

#include "lazulite/adapt.hpp"
#include "lazulite/trainer.hpp"

namespace lz {

/// Gives every module below `model` its own mode back at the end.
class ModeKeeper {
 public:
  explicit ModeKeeper(Module& model);
  ModeKeeper(const ModeKeeper&) = delete;
  ModeKeeper& operator=(const ModeKeeper&) = delete;
  ~ModeKeeper();

 private:
  Module& model_;
  bool wasTraining_;
  std::vector<std::pair<ModulePtr, bool>> below_;
};

/// Sums of scores, each batch weighted by its samples.
struct ScoreSums {
  void add(const Scores& scores, double weight);
  Scores means() const;

  Scores sums;
  double samples = 0;
};

/// A loader, and the trunk's features for its samples if they are kept.
struct Source {
  DataLoader::Epoch nextEpoch() const { return loader->nextEpoch(features); }

  DataLoader* loader = nullptr;
  std::shared_ptr<const Dataset> features = nullptr;
};

class Scorer {
 public:
  struct Pass {
    VARPS outputs;
    VARPS targets;
  };

  Scorer(Module& model, const TrainerOptions& options) : model_(model), options_(options) {}

  /// The current batch of an epoch of `source`.
  Pass forward(const Source& source, const DataLoader::Epoch& epoch) const;
  VARP lossOf(const Pass& pass) const;
  /// Computes `loss` and the metrics.
  Scores scoresOf(const VARP& loss, const Pass& pass) const;

  /// In eval mode. Nothing if `goOn` returned false, which is asked before each batch.
  std::optional<Scores> evaluate(const Source& source, const std::function<bool()>& goOn) const;
  std::vector<Tensor> predict(const DataLoader& loader, std::shared_ptr<const Dataset> features) const;

  /// What runs in the model's place, where it is split.
  ModelParts parts;

 private:
  Module& model_;
  const TrainerOptions& options_;
};

}  // namespace lz
