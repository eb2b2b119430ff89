// Pre-tokenisers, which split a text into the words that no token crosses.
#include "core/message.hpp"
#include "formats/tokenizer/patterns.hpp"
#include "formats/tokenizer/stages.hpp"

namespace lz::text {
namespace {

/// What becomes of a match.
enum class Behavior : uint8_t { Removed, Isolated, MergedWithPrevious, MergedWithNext, Contiguous };

Behavior behaviorOf(const Setting& component) {
  using enum Behavior;
  static constexpr std::pair<std::string_view, Behavior> kNames[] = {
      {"Removed", Removed},
      {"Isolated", Isolated},
      {"MergedWithPrevious", MergedWithPrevious},
      {"MergedWithNext", MergedWithNext},
      {"Contiguous", Contiguous}};
  const std::string wanted = component["behavior"].text("Isolated");
  for (const auto& [name, behavior] : kNames) {
    if (name == wanted) return behavior;
  }
  fail<FileError>("its splitting behavior \"", wanted, "\" is not supported");
}

bool joins(Behavior behavior, bool previousMatches, bool matches) {
  return (behavior == Behavior::MergedWithPrevious && !previousMatches && matches) ||
         (behavior == Behavior::MergedWithNext && previousMatches && !matches) ||
         (behavior == Behavior::Contiguous && previousMatches == matches);
}

/// With `invert`, what lies between the matches counts as matching.
PreTokenizer splitter(Finder find, Behavior behavior, bool invert = false) {
  return [find = std::move(find), behavior, invert](std::string_view piece, bool, Strings& words) {
    size_t taken = 0;
    bool previousMatches = false;
    const auto takeUpTo = [&](size_t end, bool matches) {
      if (end == taken) return;
      const std::string_view part = piece.substr(taken, end - taken);
      if (taken > 0 && joins(behavior, previousMatches, matches)) {
        words.back() += part;
      } else if (!matches || behavior != Behavior::Removed) {
        words.emplace_back(part);
      }
      taken = end;
      previousMatches = matches;
    };
    for (const Span match : find(piece)) {
      takeUpTo(match.begin, invert);
      takeUpTo(match.end, !invert);
    }
    takeUpTo(piece.size(), invert);
  };
}

PreTokenizer whitespaceSplitter() { return splitter(characterFinder(isWhitespace), Behavior::Removed); }

PreTokenizer wordsThen(PreTokenizer second) {
  return [first = whitespaceSplitter(), second = std::move(second)](std::string_view piece, bool,
                                                                    Strings& words) {
    Strings coarse;
    first(piece, false, coarse);
    for (const std::string& word : coarse) second(word, false, words);
  };
}

void keepWhole(std::string_view piece, bool /*isFirst*/, Strings& words) { words.emplace_back(piece); }

PreTokenizer byteLevel(const Setting& component) {
  // GPT-2's words.
  constexpr const char* kPattern =
      R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
  return
      [split = component["use_regex"].flag(true) ? splitter(regexFinder(kPattern), Behavior::Isolated)
                                                 : keepWhole,
       addsSpace = component["add_prefix_space"].flag(true)](std::string_view piece, bool, Strings& words) {
        const size_t first = words.size();
        split(message(addsSpace && !piece.starts_with(' ') ? " " : "", piece), false, words);
        for (size_t i = first; i < words.size(); ++i) words[i] = spelledBytes(words[i]);
      };
}

PreTokenizer metaspace(const Setting& component) {
  const std::string mark = component["replacement"].affix();
  return [mark, prepending = prependingOf(component), spaces = literalFinder(" "),
          split = component["split"].flag(true)
                      ? splitter(literalFinder(mark), Behavior::MergedWithNext)
                      : keepWhole](std::string_view piece, bool isFirst, Strings& words) {
    const std::string marked = replaced(piece, spaces, mark);
    const bool prepends = prepending == Prepending::Always || (prepending == Prepending::First && isFirst);
    split(prepends && !marked.starts_with(mark) ? mark + marked : marked, false, words);
  };
}

}  // namespace

PreTokenizer preTokenizerOf(const Setting& component) {
  const std::string type = component["type"].text();
  if (type == "ByteLevel") return byteLevel(component);
  if (type == "Metaspace") return metaspace(component);
  if (type == "WhitespaceSplit") return whitespaceSplitter();
  if (type == "BertPreTokenizer")
    return wordsThen(splitter(characterFinder(isPunctuation), Behavior::Isolated));
  if (type == "Whitespace")
    return wordsThen(splitter(characterFinder(isWordCharacter), Behavior::Contiguous));
  if (type == "Punctuation") return splitter(characterFinder(isPunctuation), behaviorOf(component));
  if (type == "CharDelimiterSplit")
    return splitter(literalFinder(component["delimiter"].text()), Behavior::Removed);
  if (type == "Digits") {
    return splitter(characterFinder(isNumeric),
                    component["individual_digits"].flag(false) ? Behavior::Isolated : Behavior::Contiguous);
  }
  if (type == "Split") {
    return splitter(finderOf(component["pattern"]), behaviorOf(component), component["invert"].flag(false));
  }
  component.refuse("pre-tokenizer");
}

}  // namespace lz::text
