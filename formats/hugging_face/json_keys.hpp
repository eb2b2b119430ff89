// Reads and writes the settings in a folder's JSON files, with errors that name the file and the key.
#pragma once

#include <nlohmann/json.hpp>
#include <optional>

#include "core/message.hpp"

namespace lz::hugging_face {

using Json = nlohmann::json;

inline constexpr int64_t kLargestSize = int64_t{1} << 24;

Json parseObject(std::string_view text, std::string_view file);
std::string textOf(const Json& json);

/// Moves settings between a JSON object and variables, in one direction or the other. When it reads, a key
/// that is missing leaves its variable as it is.
class Keys {
 public:
  Keys(Json& json, std::string_view file, bool writes) : json_(json), file_(file), writes_(writes) {}

  bool writes() const { return writes_; }
  bool has(const char* key) const { return json_.contains(key) && !json_[key].is_null(); }
  /// The keys of an object under this one.
  Keys under(const char* key) const {
    if (!writes_ && !json_[key].is_object()) refuse(key, "it must be an object");
    return {json_[key], file_, writes_};
  }

  template <typename T>
  void operator()(const char* key, T& value) const {
    if (writes_) {
      json_[key] = value;
    } else if (json_.contains(key)) {
      if (std::is_integral_v<T> && json_[key].is_number_float()) refuse(key, "it must be a whole number");
      try {
        value = json_[key].get<T>();
      } catch (const Json::exception& error) {
        refuse(key, error.what());
      }
    }
  }

  template <typename T>
  void operator()(const char* key, std::optional<T>& value) const {
    if (writes_) {
      json_[key] = value ? Json(*value) : Json();
    } else if (json_.contains(key)) {
      value.reset();
      if (has(key)) (*this)(key, value.emplace());
    }
  }

  /// An integer, a list of them or an optional one, from 1 to `most`.
  template <typename T>
  void size(const char* key, T& value, int64_t most = kLargestSize) const {
    if (!writes_ && has(key)) {
      for (const Json& each : json_[key]) {
        if (!each.is_number_integer() || each < 1 || each > most)
          refuse(key, message("it must be a whole number from 1 to ", most));
      }
    }
    (*this)(key, value);
  }

  /// A size that may be given for both axes of an image.
  void side(const char* key, int64_t& value) const {
    if (!writes_ && has(key) && json_[key].is_array()) {
      if (json_[key].size() != 2 || json_[key][0] != json_[key][1])
        refuse(key, "only squares are implemented");
      json_[key] = Json(json_[key][0]);
    }
    size(key, value);
  }

  /// An option of which one value is implemented.
  void only(const char* key, const Json& implemented) const {
    if (!writes_ && has(key) && json_[key] != implemented) {
      refuse(key, implemented.is_null() ? "that is not implemented"
                                        : "only " + implemented.dump() + " is implemented");
    }
  }

  [[noreturn]] void refuse(const char* key, std::string_view cause) const {
    constexpr size_t kShown = 80;
    fail<FileError>(file_, " has \"", key, "\": ", json_[key].dump(-1, ' ', true).substr(0, kShown), ", but ",
                    cause);
  }

 private:
  Json& json_;
  std::string_view file_;
  bool writes_;
};

}  // namespace lz::hugging_face
