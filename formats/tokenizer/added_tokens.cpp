#include "formats/tokenizer/added_tokens.hpp"

#include "formats/text/finding.hpp"

namespace lz::text {
namespace {

uint64_t edgeOf(uint64_t node, char byte) { return node << 8 | static_cast<uint8_t>(byte); }

bool touchesWord(std::string_view text, size_t begin, size_t end) {
  return (begin > 0 && isWordCharacter(previousCharacter(text, begin))) ||
         (end < text.size() && isWordCharacter(nextCharacter(text, end)));
}

}  // namespace

void AddedTokens::add(std::string_view content, const AddedToken& token) {
  uint64_t node = 0;
  for (const char byte : content)
    node = edges_.try_emplace(edgeOf(node, byte), edges_.size() + 1).first->second;
  tokens_.try_emplace(node, token);
}

std::pair<const AddedToken*, size_t> AddedTokens::longestAtStart(std::string_view text) const {
  std::pair<const AddedToken*, size_t> longest{nullptr, 0};
  uint64_t node = 0;
  for (size_t length = 1; length <= text.size(); ++length) {
    const auto edge = edges_.find(edgeOf(node, text[length - 1]));
    if (edge == edges_.end()) break;
    node = edge->second;
    if (const auto token = tokens_.find(node); token != tokens_.end()) longest = {&token->second, length};
  }
  return longest;
}

void AddedTokens::split(std::string_view text, bool matchSpecial, const std::function<void(int32_t)>& onToken,
                        const std::function<void(std::string_view)>& onPiece) const {
  size_t taken = 0;
  for (size_t end = 0; end < text.size() && !edges_.empty();) {
    const size_t begin = end;
    const auto [token, length] = longestAtStart(text.substr(begin));
    end += std::max<size_t>(length, 1);
    if (token == nullptr || (token->special && !matchSpecial)) continue;
    if (token->singleWord && touchesWord(text, begin, end)) continue;
    std::string_view before = begin > taken ? text.substr(taken, begin - taken) : "";
    if (token->stripsLeft) before = before.substr(0, trailingWhitespace(before));
    if (!before.empty()) onPiece(before);
    onToken(token->id);
    taken = token->stripsRight ? skipWhitespace(text, std::max(taken, end)) : end;
  }
  if (taken < text.size()) onPiece(text.substr(taken));
}

}  // namespace lz::text
