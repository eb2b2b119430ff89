// What tokenizers and templates need of Unicode, on ICU. Text is valid UTF-8 unless a function says
// otherwise.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace lz::text {

/// The character at `offset`, which moves past it.
char32_t nextCharacter(std::string_view text, size_t& offset);
/// The character before `offset`, which moves to its start.
char32_t previousCharacter(std::string_view text, size_t& offset);
void appendCharacter(std::string& text, char32_t character);

/// The offset of the first byte that is not UTF-8.
std::optional<size_t> firstInvalidByte(std::string_view bytes);
/// Puts U+FFFD for what is not UTF-8.
std::string repaired(std::string_view bytes);

bool isWhitespace(char32_t character);
bool isNumeric(char32_t character);
/// As `\w` matches.
bool isWordCharacter(char32_t character);
/// ASCII's symbols too.
bool isPunctuation(char32_t character);
/// A control, format or private-use character.
bool isInvisible(char32_t character);
bool isMark(char32_t character);
bool isNonSpacingMark(char32_t character);

/// Each character on its own, so a final sigma gets no special form.
std::string lowercased(std::string_view text);
std::string uppercased(std::string_view text);
/// NFD, or NFKD for `compatibility`.
std::string decomposed(std::string_view text, bool compatibility);
/// NFC, or NFKC for `compatibility`.
std::string composed(std::string_view text, bool compatibility);

/// A range of bytes.
struct Span {
  size_t begin = 0;
  size_t end = 0;
};
/// Gives the matches in a text from left to right. Any number of threads may call it.
using Finder = std::function<std::vector<Span>(std::string_view)>;

/// It throws rather than backtrack for much longer than the text warrants.
Finder regexFinder(const std::string& pattern);

}  // namespace lz::text
