// The epochs of a run as columns of numbers: for the log, the curves and the checkpoint.
#pragma once

#include "lazulite/trainer.hpp"

namespace lz {

using History = std::vector<EpochReport>;

/// "epoch", "steps", "skipped_steps", "seconds", "lr", then "train_NAME" and "val_NAME" for each score.
/// A score that an epoch lacks is NaN.
std::vector<Named<std::vector<double>>> columnsOf(const History& history);
TensorMap stateOf(const History& history);
History historyIn(const TensorMap& state);

/// "  loss 0.412  accuracy 0.875", with `prefix` before each name.
std::string describe(const Scores& scores, std::string_view prefix = {});
/// In at most `digits` significant digits, whatever the locale.
std::string numberText(double number, int digits);

std::string asCsv(const History& history);
std::string asSvg(const History& history);

}  // namespace lz
