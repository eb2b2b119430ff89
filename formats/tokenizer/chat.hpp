// Lays out a conversation by a chat template, and keeps special tokens in what people wrote from acting as
// such.
#pragma once

#include <map>

#include "formats/tokenizer/added_tokens.hpp"
#include "formats/tokenizer/setting.hpp"
#include "lazulite/tokenizer.hpp"

namespace lz::text {

/// The template is parsed when it is used, so that one which is not supported stops nothing else.
struct ChatTemplate {
  /// Empty if there is none.
  std::string source;
  /// Such as "bos_token".
  std::map<std::string, std::string> tokenNames;

  /// Takes both from a tokenizer_config.json.
  void configure(const Setting& config);
  std::string render(const Chat& chat, bool addGenerationPrompt) const;
};

/// `text` with each of the `special` tokens spelled in characters that Unicode keeps for internal use.
std::string disguised(std::string_view text, const AddedTokens& special);
std::string undisguised(std::string_view text);

}  // namespace lz::text
