// Rewriting a recorded program: finding what defines a value, and putting another in its place.
#pragma once

#include <deque>
#include <optional>

#include "express/import/symbolic_sizes.hpp"

namespace lz {

class GraphEditor {
 public:
  /// Gives a value that equals the instruction's first output, or `kNoValue`.
  using Rule = ValueId (*)(GraphEditor& graph, const Instruction& instruction);

  /// Tries the rules on each instruction in turn, up to the first that fits. What they replace stays in the
  /// program, unused, so that a load can still ask for it by name.
  static Program rewrite(Program program, std::span<const Rule> rules);

  /// Throws if the operands do not fit the op.
  ValueId append(Op op, ValueIds operands, Attributes attributes = {});
  ValueId addConstant(Tensor contents) { return program_.addConstant(std::move(contents)); }
  /// A number of the dtype of `like`.
  ValueId addNumber(double number, ValueId like);

  /// Null for an input or a constant.
  const Instruction* definition(ValueId id) const;
  /// Null unless `id` is the first output of `op`.
  const Instruction* definition(ValueId id, Op op) const;
  /// The only element of a constant.
  std::optional<double> number(ValueId id) const;
  /// Whether the two are one value, or the same short computation.
  bool same(ValueId a, ValueId b, int depth = 3) const;

  Tensor constant(ValueId id) const { return program_.values[id].constant; }
  DType dtypeOf(ValueId id) const { return program_.typeOf(id).dtype; }
  int rankOf(ValueId id) const { return program_.typeOf(id).rank(); }
  SymbolicSizes& sizes() { return sizes_; }

 private:
  explicit GraphEditor(Program program) : program_(std::move(program)), sizes_(program_) {}

  void add(Instruction instruction);
  ValueId replacementFor(const Instruction& instruction, std::span<const Rule> rules);

  Program program_;
  SymbolicSizes sizes_;
  /// They never move, so a rule can append while it holds a definition.
  std::deque<Instruction> instructions_;
  /// By value.
  std::vector<const Instruction*> definitions_;
};

}  // namespace lz
