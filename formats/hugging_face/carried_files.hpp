// The small files of a Hugging Face folder, whose text a loaded model carries in its metadata.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "core/message.hpp"

namespace lz::hugging_face {

/// Before a file's name, its key in the metadata.
inline constexpr std::string_view kCarried = "huggingface.";

inline constexpr std::string_view kConfigFile = "config.json";
inline constexpr std::string_view kGenerationFile = "generation_config.json";
inline constexpr std::string_view kPreprocessorFile = "preprocessor_config.json";
inline constexpr std::string_view kTokenizerFile = "tokenizer.json";
inline constexpr std::string_view kTokenizerConfigFile = "tokenizer_config.json";
inline constexpr std::string_view kChatTemplateFile = "chat_template.jinja";

/// Null if it is not carried.
inline const std::string* carriedFile(const std::map<std::string, std::string>& metadata,
                                      std::string_view name) {
  const auto found = metadata.find(std::string(kCarried).append(name));
  return found == metadata.end() ? nullptr : &found->second;
}

/// Hands over the file's text if it is carried. An error of `use` gets the file's name.
inline void withCarriedFile(const std::map<std::string, std::string>& metadata, std::string_view name,
                            const std::function<void(std::string_view)>& use) {
  try {
    if (const std::string* contents = carriedFile(metadata, name)) use(*contents);
  } catch (const FileError&) {
    rethrowWithContext(message("the model's ", name, ": "));
  }
}

}  // namespace lz::hugging_face
