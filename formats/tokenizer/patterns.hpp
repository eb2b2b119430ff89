// What several stages share: patterns, and the characters that stand for bytes.
#pragma once

#include "formats/text/finding.hpp"
#include "formats/tokenizer/setting.hpp"

namespace lz::text {

/// For {"String": ...} or {"Regex": ...}.
Finder finderOf(const Setting& pattern);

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
