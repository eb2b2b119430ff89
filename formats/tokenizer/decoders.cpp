// Decoders, which turn tokens back into text.
#include <charconv>

#include "formats/tokenizer/patterns.hpp"
#include "formats/tokenizer/stages.hpp"

namespace lz::text {
namespace {

/// `change` gets each token, its position and the number of tokens.
Decoder eachToken(std::function<std::string(const std::string&, size_t, size_t)> change) {
  return [change = std::move(change)](Strings& tokens) {
    for (size_t i = 0; i < tokens.size(); ++i) tokens[i] = change(tokens[i], i, tokens.size());
  };
}

Decoder wordPiece(const Setting& component) {
  std::vector<std::pair<Finder, std::string>> cleanups;
  if (component["cleanup"].flag(true)) {
    for (const std::string spaced : {" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're"}) {
      cleanups.emplace_back(literalFinder(spaced), replaced(spaced, literalFinder(" "), ""));
    }
  }
  return eachToken([cleanups, prefix = component["prefix"].text("##")](const std::string& token, size_t i,
                                                                       size_t) {
    std::string text = i == 0 ? token : token.starts_with(prefix) ? token.substr(prefix.size()) : " " + token;
    for (const auto& [find, tight] : cleanups) text = replaced(text, find, tight);
    return text;
  });
}

void joinBytes(Strings& tokens) {
  std::string bytes;
  for (const std::string& token : tokens) bytes += bytesSpelledBy(token).value_or(token);
  tokens = {repaired(bytes)};
}

void fuse(Strings& tokens) {
  std::string text;
  for (const std::string& token : tokens) text += token;
  tokens = {text};
}

std::optional<char> fallbackByte(const std::string& token) {
  uint8_t byte = 0;
  if (token.size() == fallbackToken(0).size()) std::from_chars(&token[3], &token[5], byte, 16);
  return token == fallbackToken(byte) ? std::optional(static_cast<char>(byte)) : std::nullopt;
}

void joinFallbackBytes(Strings& tokens) {
  Strings pieces;
  std::string bytes;
  const auto flush = [&] {
    if (firstInvalidByte(bytes)) {
      pieces.insert(pieces.end(), bytes.size(), "\uFFFD");
    } else if (!bytes.empty()) {
      pieces.push_back(bytes);
    }
    bytes.clear();
  };
  for (const std::string& token : tokens) {
    if (const std::optional<char> byte = fallbackByte(token)) {
      bytes += *byte;
    } else {
      flush();
      pieces.push_back(token);
    }
  }
  flush();
  tokens = std::move(pieces);
}

Decoder strip(const Setting& component) {
  return eachToken([content = component["content"].affix(), start = component["start"].natural(),
                    stop = component["stop"].natural()](std::string_view token, size_t, size_t) {
    for (int i = 0; i < start && !content.empty() && token.starts_with(content); ++i)
      token.remove_prefix(content.size());
    for (int i = 0; i < stop && !content.empty() && token.ends_with(content); ++i)
      token.remove_suffix(content.size());
    return std::string(token);
  });
}

}  // namespace

Decoder decoderOf(const Setting& component) {
  const std::string type = component["type"].text();
  if (type == "WordPiece") return wordPiece(component);
  if (type == "ByteLevel") return joinBytes;
  if (type == "ByteFallback") return joinFallbackBytes;
  if (type == "Fuse") return fuse;
  if (type == "Strip") return strip(component);
  if (type == "Replace") {
    return eachToken(
        [find = finderOf(component["pattern"]), content = component["content"].affix()](
            const std::string& token, size_t, size_t) { return replaced(token, find, content); });
  }
  if (type == "BPEDecoder") {
    return eachToken(
        [find = literalFinder(component["suffix"].text())](const std::string& token, size_t i, size_t count) {
          return replaced(token, find, i + 1 == count ? "" : " ");
        });
  }
  if (type == "Metaspace") {
    return eachToken([find = literalFinder(component["replacement"].text()),
                      prepends = prependingOf(component) != Prepending::Never](const std::string& token,
                                                                               size_t i, size_t) {
      return replaced(token, find, i == 0 && prepends ? "" : " ");
    });
  }
  component.refuse("decoder");
}

}  // namespace lz::text
