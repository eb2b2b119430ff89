// What can be said of a recorded program's sizes before its free dimensions are known.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <tuple>
#include <vector>

#include "core/program.hpp"

namespace lz {

/// An integer, as a number times a product of unknowns. Two that compare equal are equal in every run.
struct Size {
  int64_t factor = 1;
  /// Sorted.
  std::vector<int> unknowns = {};

  bool isKnown() const { return unknowns.empty(); }
  bool is(int64_t number) const { return isKnown() && factor == number; }
  auto operator<=>(const Size&) const = default;
};
using Sizes = std::vector<Size>;

/// Follows dimensions, and the short integer vectors that are computed from them.
class SymbolicSizes {
 public:
  explicit SymbolicSizes(const Program& program) : program_(program) {}

  /// Each instruction is added after those that define its operands.
  void add(const Instruction& instruction);

  Sizes shapeOf(ValueId id) { return factsOf(id).shape; }
  /// With `kFree` for what is not a number.
  Shape knownShapeOf(ValueId id);
  /// Empty unless every element is a number.
  Tensor knownContentsOf(ValueId id);
  Size countOf(ValueId id) { return product(shapeOf(id)); }

 private:
  struct Facts {
    bool isSet = false;
    Sizes shape;
    std::optional<Sizes> contents;
  };

  Facts& factsOf(ValueId id);
  void setShape(ValueId id, const Shape& known, const Sizes& derived);
  /// The integers of an attribute, whether it holds them or an operand supplies them.
  std::optional<Sizes> attributeOf(const Instruction& instruction, std::string_view name);
  Attributes suppliedAttributes(const Instruction& instruction);

  /// These are empty where nothing is known beyond the op's shape rule.
  Sizes resultShape(const Instruction& instruction, const Attributes& attributes);
  Sizes reshaped(const Instruction& instruction);
  Sizes alongAxes(const Instruction& instruction, const Attributes& attributes);
  std::optional<Sizes> resultContents(const Instruction& instruction, const Attributes& attributes);
  Size elementResult(const Instruction& instruction, const Sizes& operands);

  Size unknown(bool isDimension);
  /// The same unknown whenever the op and operands are the same.
  Size unknownResult(Op op, const Size& a, const Size& b, bool isDimension);
  /// Whether it cannot be negative.
  bool isDimension(const Size& size) const;
  Size plus(const Size& a, const Size& b);
  Size product(const Sizes& sizes);
  Size broadcast(const Size& a, const Size& b);
  Sizes broadcast(Sizes a, Sizes b);

  const Program& program_;
  std::map<ValueId, Facts> facts_;
  std::vector<bool> dimensions_;
  std::map<std::tuple<Op, Size, Size>, Size> results_;
  /// For the result of broadcasting, what went into it.
  std::map<Size, std::set<Size>> broadcastFrom_;
};

}  // namespace lz
