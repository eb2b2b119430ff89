// A bar with the time left, on the standard error stream.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <string>

namespace indicators {
class ProgressBar;
}

namespace lz {

/// Does nothing unless it is `wanted` and the stream is a terminal.
class ProgressBar {
 public:
  ProgressBar(const std::string& title, int64_t total, bool wanted);
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  bool isShown() const { return bar_ != nullptr; }
  /// The text before and after the bar.
  void setText(const std::string& title, const std::string& note);
  void advance();

 private:
  std::unique_ptr<indicators::ProgressBar> bar_;
  std::chrono::steady_clock::time_point drawnAt_;
  int64_t total_;
  int64_t done_ = 0;
};

/// Writes a line to the standard error stream, over a bar if there is one.
void printProgressLine(const std::string& line);

}  // namespace lz
