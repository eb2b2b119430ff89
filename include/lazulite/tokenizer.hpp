// Text to token ids and back, by a Hugging Face tokenizer.json. Part of `lazulite::lazulite`, not of
// `lazulite::runtime`.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "lazulite/tensor.hpp"

namespace lz {

class Module;

enum class Side : uint8_t { Right, Left };

/// Which text of a pair loses tokens.
enum class Truncation : uint8_t { LongestFirst, OnlyFirst, OnlySecond };

struct EncodeOptions {
  /// Whether to add the tokens that the model expects around a text, such as [CLS] and [SEP].
  bool addSpecialTokens = true;
  /// Off, "[SEP]" or "<|im_end|>" in a text is ordinary text. Turn it off for text that you do not trust.
  bool matchSpecialTokens = true;
  /// The most tokens in a result, special ones included.
  std::optional<int64_t> maxLength = {};
  Truncation truncation = Truncation::LongestFirst;
  Side truncationSide = Side::Right;
};

struct PaddingOptions {
  /// Rows are as long as the longest, but at least this long, and a multiple of `multipleOf`.
  int64_t length = 0;
  int64_t multipleOf = 1;
  Side side = Side::Right;
  /// Left empty, it is the tokenizer's `padId`.
  std::optional<int64_t> id = {};
};

struct Encoding {
  Ints ids;
  /// For a model such as BERT, 1 in the second text of a pair.
  Ints typeIds;
};

/// Each is int64 [texts, tokens].
struct EncodedBatch {
  Tensor ids;
  /// 0 at padding.
  Tensor attentionMask;
  Tensor typeIds;
};

struct ChatMessage {
  /// "system", "user" or "assistant".
  std::string role;
  std::string content;
};
using Chat = std::vector<ChatMessage>;

/// WordPiece or BPE. Text is UTF-8. Copies are cheap, and any number of threads may use one.
class Tokenizer {
 public:
  /// A tokenizer.json, or a folder that holds one. Files beside it may give the padding and end tokens and a
  /// chat template. A component that is not supported is refused by name.
  static Tokenizer load(const std::filesystem::path& path);
  static Tokenizer fromJson(std::string_view json);
  /// That of the folder from which the model came, if it had one.
  static std::optional<Tokenizer> carriedBy(const Module& model);

  Encoding encode(std::string_view text, const EncodeOptions& options = {}) const;
  Encoding encodePair(std::string_view first, std::string_view second,
                      const EncodeOptions& options = {}) const;
  /// `encode` for each text, then `pad`.
  EncodedBatch encodeBatch(const std::vector<std::string>& texts, const EncodeOptions& options = {},
                           const PaddingOptions& padding = {}) const;
  EncodedBatch pad(const std::vector<Encoding>& encodings, const PaddingOptions& options = {}) const;

  bool hasChatTemplate() const;
  /// The conversation as the model was tuned to read it. `addGenerationPrompt` opens the assistant's turn.
  std::string renderChat(const Chat& chat, bool addGenerationPrompt = true) const;
  /// The ids of that text, in which a special token within a message is ordinary text.
  Ints encodeChat(const Chat& chat, bool addGenerationPrompt = true) const;

  /// Bytes that are no whole character become U+FFFD. An id without a token is an `IndexError`.
  std::string decode(const Ints& ids, bool skipSpecialTokens = true) const;

  /// With the added tokens.
  int64_t vocabularySize() const;
  std::optional<int64_t> idOf(std::string_view token) const;
  std::optional<std::string> tokenOf(int64_t id) const;
  std::optional<int64_t> padId() const;
  /// The token that ends a generated text.
  std::optional<int64_t> endId() const;
  /// The truncation and padding that the file stores. As in transformers, they apply only if you pass them.
  const EncodeOptions& storedEncodeOptions() const;
  const PaddingOptions& storedPaddingOptions() const;

 private:
  struct Parts;
  explicit Tokenizer(std::shared_ptr<const Parts> parts) : parts_(std::move(parts)) {}

  std::shared_ptr<const Parts> parts_;
};

}  // namespace lz
