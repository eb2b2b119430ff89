// A token's text depends on its neighbours, so new tokens are decoded behind the last ones, whose text is cut
// off.
#include "formats/generation/growing_text.hpp"

#include <algorithm>
#include <utility>

#include "core/message.hpp"
#include "formats/text/unicode.hpp"

namespace lz {

GrowingText::GrowingText(Tokenizer tokenizer, const Ints& before, std::vector<std::string> stopTexts)
    : tokenizer_(std::move(tokenizer)), stopTexts_(std::move(stopTexts)), context_(before) {
  for (const std::string& stop : stopTexts_) {
    if (stop.empty() || text::firstInvalidByte(stop)) fail("a stop text must be UTF-8, and not empty");
  }
  std::erase_if(context_, [&](int64_t id) { return !tokenizer_.tokenOf(id); });
  contextText_ = tokenizer_.decode(context_);
}

void GrowingText::append(int64_t id) {
  // A model may have more rows than the tokenizer has tokens.
  if (!tokenizer_.tokenOf(id)) return;
  waiting_.push_back(id);
  decodeWaiting(false);
}

void GrowingText::decodeWaiting(bool isLast) {
  Ints ids = context_;
  ids.insert(ids.end(), waiting_.begin(), waiting_.end());
  const std::string together = tokenizer_.decode(ids);
  if (!isLast && (together == contextText_ || together.ends_with("\uFFFD"))) return;
  std::string alone = tokenizer_.decode(waiting_);
  untaken_ += together.starts_with(contextText_) ? together.substr(contextText_.size()) : alone;
  context_ = std::exchange(waiting_, {});
  contextText_ = std::move(alone);

  size_t end = std::string::npos;
  for (const std::string& stop : stopTexts_) end = std::min(end, untaken_.find(stop));
  hasStopped_ = end != std::string::npos;
  if (hasStopped_) untaken_.resize(end);
}

std::string GrowingText::take() {
  const auto mayStartStop = [&](size_t at) {
    return std::ranges::any_of(stopTexts_, [&](const std::string& stop) {
      return stop.starts_with(std::string_view(untaken_).substr(at));
    });
  };
  size_t sure = 0;
  while (sure < untaken_.size() && !mayStartStop(sure)) ++sure;
  std::string taken = untaken_.substr(0, sure);
  untaken_.erase(0, sure);
  return taken;
}

std::string GrowingText::takeRest() {
  if (!hasStopped_) decodeWaiting(true);
  return std::exchange(untaken_, {});
}

}  // namespace lz
