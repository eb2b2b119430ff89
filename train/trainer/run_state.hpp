// How far a Trainer's run has come: what a checkpoint needs beside the model, the optimizer and the loader.
#pragma once

#include "train/trainer/history.hpp"
#include "train/trainer/scoring.hpp"

namespace lz {

struct RunState {
  TensorMap stateDict() const;
  /// All or nothing.
  void loadStateDict(const TensorMap& state);

  History history;
  /// The loader's number for the run's first epoch.
  int64_t firstEpoch = 0;
  /// Of the epoch that is under way.
  int64_t batches = 0;
  ScoreSums sums;
  int64_t steps = 0;
  int64_t skippedSteps = 0;
  int64_t skippedInARow = 0;
  double seconds = 0;
  int64_t bestEpoch = 0;
  double bestScore = 0;
  TensorMap bestWeights;
  /// For each of the model's parameters, whether it is being trained.
  std::vector<uint8_t> trainable;
};

}  // namespace lz
