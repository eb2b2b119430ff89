// Parses JSON from outside, after a quick pass over the text that bounds what the parser will build.
#pragma once

#include <algorithm>
#include <nlohmann/json.hpp>
#include <string_view>

#include "core/message.hpp"

namespace lz {

/// Copying, comparing and printing a parsed value recurse, so its depth is bounded too.
struct JsonLimits {
  size_t bytes;
  /// Each takes up to about 150 bytes once it is parsed, from as few as 2 in the text.
  size_t values;
  int levels = 64;
};

inline void requireJsonBytes(size_t bytes, const JsonLimits& limits) {
  if (bytes > limits.bytes) fail<FileError>("it has ", bytes, " bytes, but the limit is ", limits.bytes);
}

inline void requireJsonWithin(std::string_view text, const JsonLimits& limits) {
  requireJsonBytes(text.size(), limits);
  size_t values = 0;
  int level = 0;
  bool isQuoted = false;
  for (const char *at = text.data(), *end = at + text.size(); at != end; ++at) {
    if (*at == '"') isQuoted = !isQuoted;
    if (isQuoted) {
      if (*at == '\\' && at + 1 != end) ++at;
      continue;
    }
    const bool opens = *at == '[' || *at == '{';
    if ((*at == ']' || *at == '}') && level > 0) --level;
    if (opens && ++level > limits.levels)
      fail<FileError>("it nests deeper than the limit of ", limits.levels, " levels");
    if ((opens || *at == ',') && ++values > limits.values)
      fail<FileError>("it has more values than the limit of ", limits.values);
  }
}

/// Throws a `FileError` with the cause alone.
inline nlohmann::json parseJson(std::string_view text, const JsonLimits& limits) {
  requireJsonWithin(text, limits);
  try {
    return nlohmann::json::parse(text.data(), text.data() + text.size());
  } catch (const nlohmann::json::exception& error) {
    // The parser quotes the token that it stopped at, however long that is.
    constexpr size_t kShown = 300;
    std::string cause(std::string_view(error.what()).substr(0, kShown));
    std::ranges::replace_if(cause, [](unsigned char byte) { return byte >= 0x80; }, '?');
    fail<FileError>("it is not valid JSON: ", cause);
  }
}

}  // namespace lz
