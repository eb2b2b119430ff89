// The stages of a tokenizer, each made from its entry in tokenizer.json.
#pragma once

#include <optional>
#include <unordered_map>

#include "core/message.hpp"
#include "formats/tokenizer/setting.hpp"
#include "lazulite/shape.hpp"

namespace lz::text {

using Strings = std::vector<std::string>;

using Normalizer = std::function<std::string(std::string_view)>;
Normalizer normalizerOf(const Setting& component);

/// Appends the words of `piece`, none of them empty. `isFirst` says whether it starts the whole text.
using PreTokenizer = std::function<void(std::string_view piece, bool isFirst, Strings& words)>;
PreTokenizer preTokenizerOf(const Setting& component);

class Vocabulary {
 public:
  void add(const std::string& token, int32_t id) {
    constexpr size_t kMostBytes = 4096;
    if (token.size() > kMostBytes)
      fail<FileError>("token ", id, " is past the limit of ", kMostBytes, " bytes");
    ids_[token] = id;
    tokens_[id] = token;
    longest_ = std::max(longest_, token.size());
  }
  std::optional<int32_t> idOf(const std::string& token) const {
    const auto found = ids_.find(token);
    return found == ids_.end() ? std::nullopt : std::optional(found->second);
  }
  /// Null if there is none.
  const std::string* tokenOf(int64_t id) const {
    const auto found = tokens_.find(id);
    return found == tokens_.end() ? nullptr : &found->second;
  }
  const std::unordered_map<std::string, int32_t>& ids() const { return ids_; }
  /// In bytes.
  size_t longest() const { return longest_; }

 private:
  std::unordered_map<std::string, int32_t> ids_;
  std::unordered_map<int64_t, std::string> tokens_;
  size_t longest_ = 0;
};

/// Appends the ids of one word.
using WordModel = std::function<void(const std::string& word, Ints& ids)>;
/// Fills `vocabulary`, which must outlive the result.
WordModel wordModelOf(const Setting& model, Vocabulary& vocabulary);

/// One of the texts, or special tokens.
struct TemplatePart {
  std::optional<size_t> text;
  Ints ids;
  int64_t typeId = 0;
};
using Template = std::vector<TemplatePart>;
/// How a post-processor arranges one text or a pair.
Template templateOf(const Setting& postProcessor, bool pair);

/// Turns tokens into pieces of text.
using Decoder = std::function<void(Strings&)>;
Decoder decoderOf(const Setting& component);

}  // namespace lz::text
