// What flows through a pipeline, and what configures one: JSON's kinds of value, and tensors.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "lazulite/tensor.hpp"

namespace lz::pipelines {

class Value;
using List = std::vector<Value>;
using Fields = std::map<std::string, Value>;

/// How deeply lists and fields may nest in a configuration.
inline constexpr int kMaxNesting = 64;

/// Immutable, and cheap to copy.
class Value {
 public:
  enum class Kind : uint8_t { Null, Boolean, Integer, Real, Text, Tensor, List, Fields };

  Value() = default;
  // NOLINTBEGIN(google-explicit-constructor)
  template <typename T>
    requires std::is_arithmetic_v<T>
  Value(T number)
      : held_(std::conditional_t<std::is_same_v<T, bool>, bool,
                                 std::conditional_t<std::is_integral_v<T>, int64_t, double>>(number)) {}
  Value(std::string text) : held_(std::move(text)) {}
  Value(const char* text) : held_(std::string(text)) {}
  Value(Tensor tensor) : held_(std::move(tensor)) {}
  Value(List list);
  Value(Fields fields);
  // NOLINTEND(google-explicit-constructor)

  static Value fromJson(std::string_view json);

  Kind kind() const { return static_cast<Kind>(held_.index()); }
  bool isNull() const { return kind() == Kind::Null; }
  /// For messages: "a list", or a tensor's type.
  std::string description() const;

  // Each throws a `TypeError` for another kind. An integer is also a real, and a whole real an integer.
  bool boolean() const;
  int64_t integer() const;
  double real() const;
  const std::string& text() const;
  const Tensor& tensor() const;
  const List& list() const;
  const Fields& fields() const;

  /// Throws, naming the keys that there are, if this one is missing.
  const Value& operator[](const std::string& key) const;
  /// Null if the key is missing or this has no fields.
  const Value& find(const std::string& key) const;

 private:
  std::variant<std::monostate, bool, int64_t, double, std::string, Tensor, std::shared_ptr<const List>,
               std::shared_ptr<const Fields>>
      held_;
};

}  // namespace lz::pipelines
