// What a template computes with, by Python's rules. No value is larger or deeper than a limit.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <variant>
#include <vector>

namespace lz::jinja {

class Value;
using List = std::vector<Value>;
using Members = std::map<std::string, Value>;

/// Copies are cheap. A getter throws for a value of another kind.
class Value {
 public:
  /// In the order of the alternatives.
  enum class Kind : uint8_t { Undefined, None, Bool, Integer, Text, List, Mapping };
  static constexpr size_t kMostBytes = size_t{16} << 20;

  Value() = default;
  explicit Value(std::nullptr_t) : contents_(nullptr) {}
  explicit Value(bool flag) : contents_(flag) {}
  explicit Value(int64_t number) : contents_(number) {}
  explicit Value(std::string text);
  explicit Value(const char*) = delete;
  explicit Value(List items);
  explicit Value(Members members);
  /// A mapping that `assign` can change. It cannot be put into another value, so there are no cycles.
  static Value newNamespace(Members members);

  Kind kind() const { return static_cast<Kind>(contents_.index()); }
  /// Roughly, with all that it holds.
  size_t bytes() const { return bytes_; }
  bool isTrue() const;
  int64_t integer() const;
  const std::string& text() const;
  const List& list() const;
  const Members& members() const;
  /// As `{{ value }}` prints it.
  std::string printed() const;

  bool operator==(const Value& other) const;
  /// A text's is in characters.
  int64_t length() const;
  /// Undefined if there is no such member or element.
  Value at(const Value& key) const;
  /// Undefined bounds are left out.
  Value slice(const Value& start, const Value& stop, const Value& step) const;
  void assign(const std::string& name, const Value& value) const;

  static void requireSize(size_t bytes);

 private:
  void require(Kind wanted) const;
  void hold(const Value& inner);

  std::variant<std::monostate, std::nullptr_t, bool, int64_t, std::shared_ptr<const std::string>,
               std::shared_ptr<const List>, std::shared_ptr<Members>>
      contents_;
  size_t bytes_ = 64;
  int depth_ = 0;
  bool isNamespace_ = false;
};

}  // namespace lz::jinja
