#include "train/data/progress_bar.hpp"

#include <unistd.h>

#include <indicators/progress_bar.hpp>

namespace lz {
namespace {

namespace option = indicators::option;

bool isTerminal() { return isatty(STDERR_FILENO) != 0; }

}  // namespace

ProgressBar::ProgressBar(const std::string& title, int64_t total, bool wanted) : total_(total) {
  if (!wanted || total <= 0 || !isTerminal()) return;
  bar_ = std::make_unique<indicators::ProgressBar>(
      option::BarWidth{24}, option::MaxProgress{total}, option::ShowPercentage{true},
      option::ShowElapsedTime{true}, option::ShowRemainingTime{true}, option::Stream{std::cerr});
  setText(title, "");
  bar_->set_progress(0);
}

ProgressBar::~ProgressBar() {
  if (bar_ && done_ < total_) std::cerr << '\n';
}

void ProgressBar::setText(const std::string& title, const std::string& note) {
  if (!bar_) return;
  bar_->set_option(option::PrefixText{title + " "});
  bar_->set_option(option::PostfixText{note});
}

void ProgressBar::advance() {
  constexpr std::chrono::milliseconds kRedrawInterval(100);
  if (!bar_ || ++done_ > total_) return;
  const auto now = std::chrono::steady_clock::now();
  if (done_ < total_ && now - drawnAt_ < kRedrawInterval) return;
  drawnAt_ = now;
  bar_->set_progress(done_);
}

void printProgressLine(const std::string& line) {
  constexpr const char* kEraseLine = "\r\x1b[K";
  std::cerr << (isTerminal() ? kEraseLine : "") + line + '\n';
}

}  // namespace lz
