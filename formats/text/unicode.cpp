#include "formats/text/unicode.hpp"

#include <unicode/bytestream.h>
#include <unicode/locid.h>
#include <unicode/normalizer2.h>
#include <unicode/regex.h>
#include <unicode/uchar.h>
#include <unicode/uniset.h>
#include <unicode/utf8.h>

#include <algorithm>
#include <memory>

#include "core/message.hpp"

namespace lz::text {
namespace {

// Models were trained on the ids of the `tokenizers` package, whose tables end at these versions of Unicode.
constexpr int kCategoriesVersion = 8;
constexpr int kNormalFormsVersion = 9;

bool isKnownIn(int version, char32_t character) {
  UVersionInfo age;
  u_charAge(static_cast<UChar32>(character), age);
  return age[0] != 0 && age[0] <= version;
}

bool hasCategory(char32_t character, uint32_t mask) {
  return (U_GET_GC_MASK(static_cast<UChar32>(character)) & mask) != 0;
}

bool isAscii(std::string_view text) {
  return std::ranges::all_of(text, [](char byte) { return U8_IS_SINGLE(byte); });
}

void check(UErrorCode status) {
  if (U_FAILURE(status)) fail("ICU failed with ", u_errorName(status));
}

const icu::Normalizer2& normalizer(const icu::Normalizer2* (*instance)(UErrorCode&)) {
  UErrorCode status = U_ZERO_ERROR;
  const icu::Normalizer2* found = instance(status);
  check(status);
  return *found;
}

const icu::UnicodeSet& normalizedCharacters() {
  static const icu::UnicodeSet characters = [] {
    UErrorCode status = U_ZERO_ERROR;
    icu::UnicodeSet set(icu::UnicodeString::fromUTF8(message("[:age=", kNormalFormsVersion, ".0:]")), status);
    check(status);
    set.freeze();
    return set;
  }();
  return characters;
}

/// Negative for bytes that are not UTF-8.
UChar32 nextOrInvalid(std::string_view bytes, size_t& offset) {
  UChar32 character = 0;
  U8_NEXT(bytes.data(), offset, bytes.size(), character);  // NOLINT(bugprone-*)
  return character;
}

}  // namespace

char32_t nextCharacter(std::string_view text, size_t& offset) {
  return static_cast<char32_t>(nextOrInvalid(text, offset));
}

char32_t previousCharacter(std::string_view text, size_t& offset) {
  U8_BACK_1_UNSAFE(text.data(), offset);
  size_t start = offset;
  return nextCharacter(text, start);
}

void appendCharacter(std::string& text, char32_t character) {
  char bytes[U8_MAX_LENGTH];
  size_t length = 0;
  U8_APPEND_UNSAFE(bytes, length, character);
  text.append(bytes, length);
}

std::optional<size_t> firstInvalidByte(std::string_view bytes) {
  for (size_t offset = 0; offset < bytes.size();) {
    const size_t start = offset;
    if (nextOrInvalid(bytes, offset) < 0) return start;
  }
  return std::nullopt;
}

std::string repaired(std::string_view bytes) {
  std::string text;
  for (size_t offset = 0; offset < bytes.size();) {
    const UChar32 character = nextOrInvalid(bytes, offset);
    appendCharacter(text, character < 0 ? U'\uFFFD' : static_cast<char32_t>(character));
  }
  return text;
}

bool isWhitespace(char32_t character) { return u_isUWhiteSpace(static_cast<UChar32>(character)); }

bool isNumeric(char32_t character) { return hasCategory(character, U_GC_N_MASK); }

bool isWordCharacter(char32_t character) {
  const auto code = static_cast<UChar32>(character);
  return u_isUAlphabetic(code) || hasCategory(character, U_GC_M_MASK | U_GC_ND_MASK | U_GC_PC_MASK) ||
         u_hasBinaryProperty(code, UCHAR_JOIN_CONTROL);
}

bool isPunctuation(char32_t character) {
  if (character < 0x80) return hasCategory(character, U_GC_P_MASK | U_GC_S_MASK);
  return hasCategory(character, U_GC_P_MASK) && isKnownIn(kCategoriesVersion, character);
}

bool isInvisible(char32_t character) {
  return hasCategory(character, U_GC_CC_MASK | U_GC_CF_MASK | U_GC_CO_MASK) &&
         isKnownIn(kCategoriesVersion, character);
}

bool isMark(char32_t character) {
  return hasCategory(character, U_GC_M_MASK) && isKnownIn(kNormalFormsVersion, character);
}

bool isNonSpacingMark(char32_t character) {
  return hasCategory(character, U_GC_MN_MASK) && isKnownIn(kCategoriesVersion, character);
}

std::string lowercased(std::string_view text) {
  std::string lower;
  lower.reserve(text.size());
  for (size_t offset = 0; offset < text.size();) {
    const char32_t character = nextCharacter(text, offset);
    appendCharacter(lower, static_cast<char32_t>(u_tolower(static_cast<UChar32>(character))));
    // The one character whose lower case is two.
    if (character == U'\u0130') appendCharacter(lower, U'\u0307');
  }
  return lower;
}

std::string uppercased(std::string_view text) {
  std::string upper;
  return icu::UnicodeString::fromUTF8(text).toUpper(icu::Locale::getRoot()).toUTF8String(upper);
}

// ICU's own decomposition orders marks by insertion, which is quadratic in a long run of them.
std::string decomposed(std::string_view text, bool compatibility) {
  if (isAscii(text)) return std::string(text);
  const icu::FilteredNormalizer2 form(
      normalizer(compatibility ? icu::Normalizer2::getNFKDInstance : icu::Normalizer2::getNFDInstance),
      normalizedCharacters());
  std::string result;
  std::vector<UChar32> marks;
  const auto flushMarks = [&] {
    if (marks.size() > 1)
      std::ranges::stable_sort(marks, {}, [&](UChar32 mark) { return form.getCombiningClass(mark); });
    for (const UChar32 mark : marks) appendCharacter(result, static_cast<char32_t>(mark));
    marks.clear();
  };
  const auto add = [&](UChar32 character) {
    if (form.getCombiningClass(character) != 0) return marks.push_back(character);
    flushMarks();
    appendCharacter(result, static_cast<char32_t>(character));
  };
  icu::UnicodeString parts;
  for (size_t offset = 0; offset < text.size();) {
    const UChar32 character = nextOrInvalid(text, offset);
    if (!form.getDecomposition(character, parts)) parts.setTo(character);
    for (int32_t i = 0; i < parts.length(); i = parts.moveIndex32(i, 1)) add(parts.char32At(i));
  }
  flushMarks();
  return result;
}

std::string composed(std::string_view text, bool compatibility) {
  if (isAscii(text)) return std::string(text);
  std::string result;
  icu::StringByteSink<std::string> sink(&result);
  UErrorCode status = U_ZERO_ERROR;
  icu::FilteredNormalizer2(normalizer(icu::Normalizer2::getNFCInstance), normalizedCharacters())
      .normalizeUTF8(0, decomposed(text, compatibility), sink, nullptr, status);
  check(status);
  return result;
}

Finder regexFinder(const std::string& pattern) {
  // ICU takes quadratic time to compile some.
  constexpr size_t kMostPatternBytes = 16'384;
  if (pattern.size() > kMostPatternBytes)
    fail<FileError>("a regular expression is past the limit of ", kMostPatternBytes, " bytes");
  UErrorCode parsing = U_ZERO_ERROR;
  // As in Oniguruma, for which the patterns were written, ^ and $ match at each "\n".
  const std::shared_ptr<const icu::RegexPattern> compiled(icu::RegexPattern::compile(
      icu::UnicodeString::fromUTF8(pattern), UREGEX_MULTILINE | UREGEX_UNIX_LINES, parsing));
  if (U_FAILURE(parsing)) {
    fail<FileError>("its regular expression \"", pattern, "\" is not supported: ", u_errorName(parsing));
  }
  return [compiled, pattern](std::string_view text) {
    // ICU counts time in units of 10,000 steps.
    const auto timeLimit = static_cast<int32_t>(100 + text.size() / 100);
    UErrorCode status = U_ZERO_ERROR;
    // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): it gets the size
    const icu::LocalUTextPointer input(utext_openUTF8(nullptr, text.data(), std::ssize(text), &status));
    const std::unique_ptr<icu::RegexMatcher> matcher(compiled->matcher(status));
    check(status);
    matcher->setStackLimit(0, status);
    matcher->setTimeLimit(timeLimit, status);
    matcher->reset(input.getAlias());
    std::vector<Span> matches;
    while (matcher->find(status)) {
      matches.push_back(
          {static_cast<size_t>(matcher->start64(status)), static_cast<size_t>(matcher->end64(status))});
    }
    if (status == U_REGEX_TIME_OUT)
      fail("the regular expression \"", pattern, "\" takes too long on this text");
    check(status);
    return matches;
  };
}

}  // namespace lz::text
