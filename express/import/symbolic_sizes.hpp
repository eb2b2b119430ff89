// What can be said of a recorded program's sizes before its free dimensions are known.
#pragma once

#include <map>
#include <optional>

#include "core/program.hpp"
#include "express/import/size_algebra.hpp"

namespace lz {

/// Follows dimensions, and the short integer vectors that are computed from them.
class SymbolicSizes {
 public:
  explicit SymbolicSizes(const Program& program) : program_(program) {}

  /// Each instruction is added after those that define its operands.
  void add(const Instruction& instruction);

  Sizes shapeOf(ValueId id) { return factsOf(id).shape; }
  /// With `kFree` for what is not a number.
  Shape knownShapeOf(ValueId id);
  Type knownTypeOf(ValueId id) { return {program_.typeOf(id).dtype, knownShapeOf(id)}; }
  /// Empty unless every element is a number.
  Tensor knownContentsOf(ValueId id);
  Size countOf(ValueId id) { return algebra_.product(shapeOf(id)); }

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

  const Program& program_;
  SizeAlgebra algebra_;
  std::map<ValueId, Facts> facts_;
};

}  // namespace lz
