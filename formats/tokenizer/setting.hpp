// A value in a tokenizer's JSON, read with errors that name it.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace lz::text {

/// A getter throws a `FileError` for a value that is missing or of another kind.
class Setting {
 public:
  static Setting parse(std::string_view json);

  /// False for null, and for a member that is missing.
  explicit operator bool() const;
  Setting operator[](std::string_view key) const;
  bool isText() const;
  bool isList() const;

  const std::string& text() const;
  std::string text(std::string_view otherwise) const { return *this ? text() : std::string(otherwise); }
  /// A text that is put into others again and again, and so must be short.
  std::string affix() const;
  std::string affix(std::string_view otherwise) const { return *this ? affix() : std::string(otherwise); }
  bool flag(bool otherwise) const;
  double real() const;
  /// An id or a count: from 0 to 2^31 - 1.
  int32_t natural() const;
  std::vector<Setting> list() const;
  void forEachMember(const std::function<void(const std::string&, const Setting&)>& visit) const;

  /// The components that this one stands for: none for null, and for a "Sequence" those under `key`.
  std::vector<Setting> components(std::string_view key) const;
  /// Throws for a component of an unknown type.
  [[noreturn]] void refuse(std::string_view role) const;

 private:
  Setting(std::shared_ptr<const nlohmann::json> value, std::string_view name)
      : value_(std::move(value)), name_(name) {}
  Setting inner(const nlohmann::json& value, std::string_view name) const { return {{value_, &value}, name}; }
  void require(bool holds, std::string_view kind) const;

  std::shared_ptr<const nlohmann::json> value_;
  std::string name_;
};

}  // namespace lz::text
