// WordPiece and byte-pair encoding, which turn one word into ids.
#include <algorithm>
#include <queue>
#include <utility>

#include "core/message.hpp"
#include "formats/tokenizer/patterns.hpp"
#include "formats/tokenizer/stages.hpp"

namespace lz::text {
namespace {

int32_t requiredId(const Vocabulary& vocabulary, const std::string& token, std::string_view role) {
  const std::optional<int32_t> id = vocabulary.idOf(token);
  if (!id) fail<FileError>("its ", role, " \"", token, "\" is not in the vocabulary");
  return *id;
}

/// Takes the longest token again and again. A word that cannot be spelled so is unknown as a whole.
class WordPiece {
 public:
  WordPiece(const Setting& model, const Vocabulary& vocabulary)
      : vocabulary_(vocabulary),
        prefix_(model["continuing_subword_prefix"].affix()),
        mostCharacters_(model["max_input_chars_per_word"].natural()),
        unknown_(requiredId(vocabulary, model["unk_token"].text(), "unknown token")) {}

  void operator()(const std::string& word, Ints& ids) const {
    const size_t before = ids.size();
    if (spell(word, ids)) return;
    ids.resize(before);
    ids.push_back(unknown_);
  }

 private:
  bool spell(const std::string& word, Ints& ids) const {
    int64_t characters = 0;
    for (size_t offset = 0; offset < word.size(); nextCharacter(word, offset)) {
      if (++characters > mostCharacters_) return false;
    }
    for (size_t start = 0; start < word.size();) {
      std::string candidate = start == 0 ? "" : prefix_;
      const size_t prefixSize = candidate.size();
      candidate.append(word, start, vocabulary_.longest());
      std::optional<int32_t> id;
      while (candidate.size() > prefixSize && !(id = vocabulary_.idOf(candidate))) candidate.pop_back();
      if (!id) return false;
      ids.push_back(*id);
      start += candidate.size() - prefixSize;
    }
    return true;
  }

  const Vocabulary& vocabulary_;
  std::string prefix_;
  int64_t mostCharacters_;
  int32_t unknown_;
};

/// Starts from characters, and merges the neighbours of the lowest rank until none has one.
class BytePairs {
 public:
  BytePairs(const Setting& model, const Vocabulary& vocabulary)
      : vocabulary_(vocabulary),
        prefix_(model["continuing_subword_prefix"].affix("")),
        suffix_(model["end_of_word_suffix"].affix("")),
        fusesUnknown_(model["fuse_unk"].flag(false)),
        fallsBackToBytes_(model["byte_fallback"].flag(false)),
        prefersWholeWords_(model["ignore_merges"].flag(false)) {
    if (model["dropout"] && model["dropout"].real() != 0) fail<FileError>("BPE dropout is not supported");
    if (model["unk_token"]) unknown_ = requiredId(vocabulary, model["unk_token"].text(), "unknown token");
    int32_t rank = 0;
    for (const Setting& merge : model["merges"].list()) {
      const auto [left, right] = sidesOf(merge);
      const auto idOf = [&](const std::string& token) {
        return requiredId(vocabulary, token, "merged token");
      };
      merges_[keyOf(idOf(left), idOf(right))] = {
          rank++, idOf(left + right.substr(std::min(prefix_.size(), right.size())))};
    }
  }

  void operator()(const std::string& word, Ints& ids) const {
    if (const auto whole = prefersWholeWords_ ? vocabulary_.idOf(word) : std::nullopt)
      return ids.push_back(*whole);
    std::vector<Symbol> symbols = symbolsOf(word);
    mergeAll(symbols);
    for (const Symbol& symbol : symbols) {
      if (symbol.id != kGone) ids.push_back(symbol.id);
    }
  }

 private:
  static constexpr int32_t kGone = -1;
  struct Merge {
    int32_t rank;
    int32_t result;
  };
  /// A link of a list within a vector.
  struct Symbol {
    int32_t id;
    int64_t previous;
    int64_t next;
  };

  static uint64_t keyOf(int32_t left, int32_t right) {
    return static_cast<uint64_t>(left) << 32 | static_cast<uint32_t>(right);
  }

  /// Older files have "left right" in place of a list.
  static std::pair<std::string, std::string> sidesOf(const Setting& merge) {
    if (merge.isText()) {
      const std::string& both = merge.text();
      if (const size_t space = both.find(' '); space != both.npos)
        return {both.substr(0, space), both.substr(space + 1)};
    } else if (const std::vector<Setting> sides = merge.list(); sides.size() == 2) {
      return {sides[0].text(), sides[1].text()};
    }
    fail<FileError>("each of its merges must have two tokens");
  }

  std::vector<Symbol> symbolsOf(const std::string& word) const {
    std::vector<Symbol> symbols;
    symbols.reserve(word.size());
    const auto add = [&](int32_t id) {
      symbols.push_back({id, std::ssize(symbols) - 1, std::ssize(symbols) + 1});
    };
    const auto hasByte = [&](char byte) { return vocabulary_.idOf(fallbackToken(byte)).has_value(); };
    bool afterUnknown = false;
    for (size_t end = 0; end < word.size();) {
      const size_t start = end;
      nextCharacter(word, end);
      std::string token = start == 0 ? "" : prefix_;
      token.append(word, start, end - start);
      if (end == word.size()) token += suffix_;
      const bool fuses = std::exchange(afterUnknown, false) && fusesUnknown_;
      if (const std::optional<int32_t> id = vocabulary_.idOf(token)) {
        add(*id);
      } else if (fallsBackToBytes_ && std::ranges::all_of(token, hasByte)) {
        for (const char byte : token) add(*vocabulary_.idOf(fallbackToken(byte)));
      } else if (unknown_) {
        if (!fuses) add(*unknown_);
        afterUnknown = true;
      }
    }
    return symbols;
  }

  // A heap keeps a word of any length near linear. Entries that a merge has outdated are passed over.
  void mergeAll(std::vector<Symbol>& symbols) const {
    const auto mergeAt = [&](int64_t left) -> const Merge* {
      if (left < 0 || symbols[left].id == kGone || symbols[left].next == std::ssize(symbols)) return nullptr;
      const auto found = merges_.find(keyOf(symbols[left].id, symbols[symbols[left].next].id));
      return found == merges_.end() ? nullptr : &found->second;
    };
    using RankAndPlace = std::pair<int32_t, int64_t>;
    std::priority_queue<RankAndPlace, std::vector<RankAndPlace>, std::greater<>> candidates;
    const auto offer = [&](int64_t left) {
      if (const Merge* merge = mergeAt(left)) candidates.emplace(merge->rank, left);
    };
    for (int64_t left = 0; left < std::ssize(symbols); ++left) offer(left);
    while (!candidates.empty()) {
      const auto [rank, place] = candidates.top();
      candidates.pop();
      const Merge* merge = mergeAt(place);
      if (merge == nullptr || merge->rank != rank) continue;
      Symbol& left = symbols[place];
      Symbol& right = symbols[left.next];
      left.id = merge->result;
      left.next = right.next;
      right.id = kGone;
      if (left.next < std::ssize(symbols)) symbols[left.next].previous = place;
      offer(left.previous);
      offer(place);
    }
  }

  const Vocabulary& vocabulary_;
  std::string prefix_;
  std::string suffix_;
  bool fusesUnknown_;
  bool fallsBackToBytes_;
  bool prefersWholeWords_;
  std::optional<int32_t> unknown_;
  std::unordered_map<uint64_t, Merge> merges_;
};

/// Older files do not name it.
std::string typeOf(const Setting& model) {
  return model["type"].text(model["merges"]                      ? "BPE"
                            : model["continuing_subword_prefix"] ? "WordPiece"
                            : model["vocab"].isList()            ? "Unigram"
                                                                 : "WordLevel");
}

}  // namespace

WordModel wordModelOf(const Setting& model, Vocabulary& vocabulary) {
  const std::string type = typeOf(model);
  if (type != "BPE" && type != "WordPiece") {
    fail<FileError>("its model \"", type, "\" is not supported; WordPiece and BPE are");
  }
  model["vocab"].forEachMember(
      [&](const std::string& token, const Setting& id) { vocabulary.add(token, id.natural()); });
  if (type == "BPE") return BytePairs(model, vocabulary);
  return WordPiece(model, vocabulary);
}

}  // namespace lz::text
