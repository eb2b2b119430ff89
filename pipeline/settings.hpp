// Reads a configuration's settings, with errors that name the key. One that is null counts as left out.
#pragma once

#include <optional>

#include "core/message.hpp"
#include "lazulite/pipeline_value.hpp"

namespace lz::pipelines {

using Names = std::vector<std::string>;

/// `"a", "b"`, or `none`.
std::string quotedList(const Names& names);

template <typename Map>
Names keysOf(const Map& map) {
  Names keys;
  for (const auto& entry : map) keys.emplace_back(entry.first);
  return keys;
}

/// What `body` returns. Its errors start with `context`, which is only put together then.
template <typename Body, typename... Parts>
auto withContext(const Body& body, const Parts&... context) {
  try {
    return body();
  } catch (const Error&) {
    rethrowWithContext(message(context...));
  }
}

/// A setting without a fallback is required.
class Settings {
 public:
  explicit Settings(Value config) : config_(std::move(config)) {}

  bool has(const std::string& key) const { return !config_.find(key).isNull(); }
  const Value& operator[](const std::string& key) const { return config_[key]; }
  /// Has no settings if the key is left out.
  Settings within(const std::string& key) const { return Settings(config_.find(key)); }

  bool flag(const std::string& key, bool fallback) const;
  double real(const std::string& key, double fallback) const;
  int64_t integer(const std::string& key, int64_t fallback, int64_t least) const;
  std::string text(const std::string& key, const std::optional<std::string>& fallback = {}) const;
  /// The text's position among `choices`, of which the first is the fallback.
  size_t choice(const std::string& key, const Names& choices) const;
  const List& list(const std::string& key) const;
  // For these, one value stands for a list of one.
  Names texts(const std::string& key) const;
  std::vector<float> reals(const std::string& key) const;
  /// Two numbers of pixels, or one for both. With `mayEndOpen` the second may be -1.
  std::pair<int64_t, int64_t> sides(const std::string& key, bool mayEndOpen = false) const;
  /// Empty if it is left out.
  std::map<std::string, std::string> renaming(const std::string& key) const;

 private:
  template <typename Read>
  auto read(const std::string& key, const Read& reader) const;

  Value config_;
};

}  // namespace lz::pipelines
