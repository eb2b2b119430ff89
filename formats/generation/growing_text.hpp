// The text of tokens that arrive one by one, handed out as soon as it is sure to stay.
#pragma once

#include "lazulite/tokenizer.hpp"

namespace lz {

class GrowingText {
 public:
  /// The text continues that of `before`, which decides on a space at its start.
  GrowingText(Tokenizer tokenizer, const Ints& before, std::vector<std::string> stopTexts);

  void append(int64_t id);
  bool hasStopped() const { return hasStopped_; }
  /// The new text, but for an unfinished character and what may be the start of a stop text.
  std::string take();
  /// All that is left, when no token will follow.
  std::string takeRest();

 private:
  void decodeWaiting(bool isLast);

  Tokenizer tokenizer_;
  std::vector<std::string> stopTexts_;
  /// The last tokens that were decoded, and their text on its own.
  Ints context_;
  std::string contextText_;
  Ints waiting_;
  std::string untaken_;
  bool hasStopped_ = false;
};

}  // namespace lz
