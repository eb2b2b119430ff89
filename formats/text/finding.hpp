// Finding and replacing in text, for tokenizers and templates.
#pragma once

#include "formats/text/unicode.hpp"

namespace lz::text {

Finder literalFinder(std::string literal);
/// Each character that passes `test` is a match.
Finder characterFinder(bool (*test)(char32_t));

std::string replaced(std::string_view text, const Finder& find, std::string_view replacement);

/// Where the white space that starts at `offset` ends.
size_t skipWhitespace(std::string_view text, size_t offset);
/// Where the white space at the end of `text` starts.
size_t trailingWhitespace(std::string_view text);

}  // namespace lz::text
