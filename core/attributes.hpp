// The named, immutable settings of one use of an op.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <limits>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "lazulite/shape.hpp"

namespace lz {

struct Program;
using ProgramPtr = std::shared_ptr<const Program>;

/// Code or state of this process that an op refers to. It cannot be stored in a file.
class Extension {
 public:
  Extension();
  virtual ~Extension() = default;
  /// Never used again in this process, so it can stand in a cache key.
  uint64_t id() const { return id_; }

 private:
  uint64_t id_;
};
using ExtensionPtr = std::shared_ptr<const Extension>;

/// Stands for an integer attribute that one of the op's last operands supplies: a scalar for one
/// integer, a vector for a list. It is read when shapes become fixed, so kernels and gradients never see it.
struct FromOperand {
  // Were it trivial, libstdc++ would take an `AttributeValue` to hold a value always, and crash on one whose
  // copy runs out of memory.
  ~FromOperand() {}  // NOLINT(modernize-use-equals-default)

  int index = 0;
  bool operator==(const FromOperand&) const = default;
};

/// What a shape rule sees in place of an integer that an operand has yet to supply.
inline constexpr int64_t kUnknown = std::numeric_limits<int64_t>::min() + 7;

using AttributeValue =
    std::variant<int64_t, double, Ints, std::string, FromOperand, ProgramPtr, ExtensionPtr>;

struct Attribute {
  Attribute(std::string_view key, AttributeValue contents) : name(key), value(std::move(contents)) {}
  /// Bools and enums are stored as integers.
  template <typename T>
    requires(std::is_integral_v<T> || std::is_enum_v<T>)
  Attribute(std::string_view key, T number) : name(key), value(static_cast<int64_t>(number)) {}

  std::string name;
  AttributeValue value;
};

/// Cheap to copy. A getter throws an `Error` if the attribute is missing or of another kind.
class Attributes {
 public:
  Attributes() = default;
  Attributes(std::initializer_list<Attribute> list) : Attributes(std::vector<Attribute>(list)) {}
  explicit Attributes(std::vector<Attribute> list);

  bool has(std::string_view name) const { return find(name) != nullptr; }
  const AttributeValue* find(std::string_view name) const;
  int64_t integer(std::string_view name) const;
  /// False when it is missing.
  bool flag(std::string_view name) const;
  double real(std::string_view name) const;
  const Ints& ints(std::string_view name) const;
  const std::string& text(std::string_view name) const;
  DType dtype(std::string_view name) const;
  const ProgramPtr& program(std::string_view name) const;
  const ExtensionPtr& extension(std::string_view name) const;

  /// A copy in which `attribute` is added or replaced.
  Attributes with(Attribute attribute) const;
  std::span<const Attribute> all() const;
  /// How many of the op's last operands are `FromOperand` attributes.
  int operandCount() const { return shared_ ? shared_->operandCount : 0; }
  uint64_t hash() const { return shared_ ? shared_->hash : 0; }

 private:
  struct Shared {
    std::vector<Attribute> list;
    uint64_t hash = 0;
    int operandCount = 0;
  };
  std::shared_ptr<const Shared> shared_;
};

}  // namespace lz
