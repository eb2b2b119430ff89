// Finding and replacing in text, and the characters that stand for bytes: what several stages share.
#pragma once

#include "formats/tokenizer/setting.hpp"
#include "formats/tokenizer/unicode.hpp"

namespace lz::text {

Finder literalFinder(std::string literal);
/// Each character that passes `test` is a match.
Finder characterFinder(bool (*test)(char32_t));
/// For {"String": ...} or {"Regex": ...}.
Finder finderOf(const Setting& pattern);
std::string replaced(std::string_view text, const Finder& find, std::string_view replacement);

/// Where the white space that starts at `offset` ends.
size_t skipWhitespace(std::string_view text, size_t offset);
/// Where the white space at the end of `text` starts.
size_t trailingWhitespace(std::string_view text);

/// Byte-level vocabularies spell each byte as one printable character.
std::string spelledBytes(std::string_view bytes);
/// Nothing if a character stands for no byte.
std::optional<std::string> bytesSpelledBy(std::string_view text);
/// The token, such as "<0x0A>", by which other vocabularies hold a byte.
std::string fallbackToken(uint8_t byte);

/// Whether a "Metaspace" component puts its mark before every piece, only at the text's start, or never.
enum class Prepending : uint8_t { Always, First, Never };
Prepending prependingOf(const Setting& metaspace);

}  // namespace lz::text
