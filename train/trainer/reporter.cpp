#include "train/trainer/reporter.hpp"

#include "core/message.hpp"
#include "express/files/saving.hpp"

namespace lz {
namespace {

void writeText(const std::filesystem::path& path, const std::string& text) {
  saveFile(path, [&](const ByteSink& sink) { sink(std::as_bytes(std::span(text))); });
}

}  // namespace

void Reporter::say(const std::string& line) const {
  if (options_.progress) printProgressLine(line);
}

void Reporter::startBar(const std::string& title, int64_t batches) {
  bar_.emplace(title, batches, options_.progress);
}

void Reporter::showEpoch(int64_t epoch, double loss) {
  if (bar_->isShown())
    bar_->setText(message("epoch ", epoch, "/", options_.epochs), "loss " + numberText(loss, 3));
}

void Reporter::epochEnded(const History& history) {
  epochWaits_ = true;
  if (std::chrono::steady_clock::now() - reportedAt_ >= std::chrono::seconds(1)) report(history);
}

void Reporter::finish(const History& history) {
  bar_.reset();
  if (!history.empty()) report(history);
}

void Reporter::report(const History& history) {
  const EpochReport& last = history.back();
  if (epochWaits_) {
    say(message("epoch ", last.epoch, "/", options_.epochs, describe(last.training),
                describe(last.validation, "val_")));
  }
  epochWaits_ = false;
  if (!options_.log.empty()) writeText(options_.log, asCsv(history));
  if (!options_.curves.empty()) writeText(options_.curves, asSvg(history));
  reportedAt_ = std::chrono::steady_clock::now();
}

}  // namespace lz
