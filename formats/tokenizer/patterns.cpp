#include "formats/tokenizer/patterns.hpp"

#include <array>

#include "core/message.hpp"

namespace lz::text {
namespace {

/// A printable byte of Latin-1 stands for itself, and the others follow from U+0100.
struct ByteAlphabet {
  constexpr ByteAlphabet() {
    bytes.fill(-1);
    char32_t spare = 0x100;
    for (char32_t byte = 0; byte < 0x100; ++byte) {
      const bool printable = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
      characters[byte] = printable ? byte : spare++;
      bytes[characters[byte]] = static_cast<int>(byte);
    }
  }

  std::array<char32_t, 0x100> characters{};
  std::array<int, 0x200> bytes{};
};
constexpr ByteAlphabet kAlphabet;

}  // namespace

Finder finderOf(const Setting& pattern) {
  return pattern["Regex"] ? regexFinder(pattern["Regex"].text()) : literalFinder(pattern["String"].text());
}

std::string spelledBytes(std::string_view bytes) {
  std::string text;
  for (const char byte : bytes) appendCharacter(text, kAlphabet.characters[static_cast<uint8_t>(byte)]);
  return text;
}

std::optional<std::string> bytesSpelledBy(std::string_view text) {
  std::string bytes;
  for (size_t offset = 0; offset < text.size();) {
    const char32_t character = nextCharacter(text, offset);
    if (character >= kAlphabet.bytes.size() || kAlphabet.bytes[character] < 0) return std::nullopt;
    bytes += static_cast<char>(kAlphabet.bytes[character]);
  }
  return bytes;
}

std::string fallbackToken(uint8_t byte) {
  constexpr std::string_view kDigits = "0123456789ABCDEF";
  return {'<', '0', 'x', kDigits[byte / 16], kDigits[byte % 16], '>'};
}

Prepending prependingOf(const Setting& metaspace) {
  const std::string scheme =
      metaspace["prepend_scheme"].text(metaspace["add_prefix_space"].flag(true) ? "always" : "never");
  if (scheme == "always") return Prepending::Always;
  if (scheme == "first") return Prepending::First;
  if (scheme != "never") fail<FileError>("its prepend_scheme \"", scheme, "\" is not supported");
  return Prepending::Never;
}

}  // namespace lz::text
