#include "formats/text/finding.hpp"

#include "core/message.hpp"

namespace lz::text {

Finder literalFinder(std::string literal) {
  if (literal.empty()) fail<FileError>("it has an empty pattern");
  return [literal = std::move(literal)](std::string_view text) {
    std::vector<Span> matches;
    for (size_t at = text.find(literal); at != text.npos; at = text.find(literal, at + literal.size())) {
      matches.push_back({at, at + literal.size()});
    }
    return matches;
  };
}

Finder characterFinder(bool (*test)(char32_t)) {
  return [test](std::string_view text) {
    std::vector<Span> matches;
    for (size_t offset = 0; offset < text.size();) {
      const size_t start = offset;
      if (test(nextCharacter(text, offset))) matches.push_back({start, offset});
    }
    return matches;
  };
}

std::string replaced(std::string_view text, const Finder& find, std::string_view replacement) {
  std::string result;
  size_t copied = 0;
  for (const Span match : find(text)) {
    result.append(text.substr(copied, match.begin - copied)).append(replacement);
    copied = match.end;
  }
  return result.append(text.substr(copied));
}

size_t skipWhitespace(std::string_view text, size_t offset) {
  for (size_t next = offset; next < text.size() && isWhitespace(nextCharacter(text, next));) offset = next;
  return offset;
}

size_t trailingWhitespace(std::string_view text) {
  size_t start = text.size();
  for (size_t next = start; next > 0 && isWhitespace(previousCharacter(text, next));) start = next;
  return start;
}

}  // namespace lz::text
