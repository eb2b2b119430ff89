// What a person sees of a run: the bar, lines of scores, the log and the curves.
#pragma once

#include "train/data/progress_bar.hpp"
#include "train/trainer/history.hpp"

namespace lz {

class Reporter {
 public:
  explicit Reporter(const TrainerOptions& options) : options_(options) {}

  void say(const std::string& line) const;
  void startBar(const std::string& title, int64_t batches);
  void advance() { bar_->advance(); }
  void showEpoch(int64_t epoch, double loss);
  /// Prints the latest epoch and writes the files. Epochs that follow fast on each other wait for a later
  /// call.
  void epochEnded(const History& history);
  void finish(const History& history);

 private:
  void report(const History& history);

  const TrainerOptions& options_;
  std::optional<ProgressBar> bar_;
  std::chrono::steady_clock::time_point reportedAt_;
  bool epochWaits_ = false;
};

}  // namespace lz
