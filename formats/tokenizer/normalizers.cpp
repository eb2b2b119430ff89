// Normalisers, which rewrite a text before it is split.
#include <algorithm>

#include "formats/tokenizer/patterns.hpp"
#include "formats/tokenizer/stages.hpp"

namespace lz::text {
namespace {

/// The blocks of ideographs that BERT knows.
bool isIdeograph(char32_t character) {
  static constexpr std::pair<char32_t, char32_t> kBlocks[] = {
      {0x3400, 0x4DBF},   {0x4E00, 0x9FFF},   {0xF900, 0xFAFF},   {0x20000, 0x2A6DF},
      {0x2A700, 0x2B73F}, {0x2B740, 0x2B81F}, {0x2B920, 0x2CEAF}, {0x2F800, 0x2FA1F}};
  return character >= kBlocks[0].first && std::ranges::any_of(kBlocks, [&](const auto& block) {
           return character >= block.first && character <= block.second;
         });
}

std::string without(std::string_view text, bool (*test)(char32_t)) {
  return replaced(text, characterFinder(test), "");
}

Normalizer bertNormalizer(const Setting& component) {
  const bool cleans = component["clean_text"].flag(true);
  const bool spacesIdeographs = component["handle_chinese_chars"].flag(true);
  const bool lowers = component["lowercase"].flag(true);
  const bool stripsAccents = component["strip_accents"].flag(lowers);
  return [=](std::string_view text) {
    std::string result;
    for (size_t offset = 0; offset < text.size();) {
      const char32_t character = nextCharacter(text, offset);
      const bool isLayout = character == '\t' || character == '\n' || character == '\r';
      if (cleans && !isLayout && (character == U'\uFFFD' || isInvisible(character))) continue;
      const bool spaced = spacesIdeographs && isIdeograph(character);
      if (spaced) result += ' ';
      appendCharacter(result, cleans && isWhitespace(character) ? U' ' : character);
      if (spaced) result += ' ';
    }
    if (stripsAccents) result = without(decomposed(result, false), isNonSpacingMark);
    return lowers ? lowercased(result) : result;
  };
}

}  // namespace

Normalizer normalizerOf(const Setting& component) {
  const std::string type = component["type"].text();
  if (type == "BertNormalizer") return bertNormalizer(component);
  if (type == "Lowercase") return lowercased;
  if (type == "ByteLevel") return spelledBytes;
  if (type == "StripAccents") return [](std::string_view text) { return without(text, isMark); };
  if (type == "NFD" || type == "NFKD" || type == "NFC" || type == "NFKC") {
    return [form = type.back() == 'C' ? composed : decomposed,
            compatibility = type[2] == 'K'](std::string_view text) { return form(text, compatibility); };
  }
  if (type == "Strip") {
    return [left = component["strip_left"].flag(true),
            right = component["strip_right"].flag(true)](std::string_view text) {
      if (left) text.remove_prefix(skipWhitespace(text, 0));
      return std::string(right ? text.substr(0, trailingWhitespace(text)) : text);
    };
  }
  if (type == "Replace") {
    return [find = finderOf(component["pattern"]), content = component["content"].affix()](
               std::string_view text) { return replaced(text, find, content); };
  }
  if (type == "Prepend") {
    return [prefix = component["prepend"].affix()](std::string_view text) {
      return text.empty() ? std::string() : prefix + std::string(text);
    };
  }
  component.refuse("normalizer");
}

}  // namespace lz::text
