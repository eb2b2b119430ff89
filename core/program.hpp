// A Program: a graph as a flat list of instructions in SSA form, in an order in which they can run.
#pragma once

#include <string>
#include <vector>

#include "core/op_table.hpp"
#include "lazulite/tensor.hpp"

namespace lz {

using ValueId = int32_t;
using ValueIds = std::vector<ValueId>;
inline constexpr ValueId kNoValue = -1;

struct Value {
  Type type;
  /// Set for a constant, which no instruction defines.
  Tensor constant = {};
  /// An input that rarely changes between runs, such as a weight that this program does not update.
  bool stable = false;
  std::string name = {};
};

struct Instruction {
  Op op = Op::Count;
  Attributes attributes;
  ValueIds inputs;
  ValueIds outputs;
  Precision precision = Precision::Float32;
  /// The composite op that it was decomposed from, for messages.
  Op partOf = Op::Count;
};

/// After the run, the memory of `input` holds `value`.
struct Update {
  ValueId input = kNoValue;
  ValueId value = kNoValue;
};

struct Program {
  std::vector<Value> values;
  std::vector<Instruction> instructions;
  ValueIds inputs;
  ValueIds outputs;
  std::vector<Update> updates;

  const Type& typeOf(ValueId id) const { return values[id].type; }
  ValueId addValue(Value value);
  ValueId addInput(Type type, std::string name = {});
  ValueId addConstant(Tensor contents);
  /// Appends an instruction, with the output types that its shape rule gives. Returns its outputs.
  ValueIds append(Op op, Attributes attributes, ValueIds operands, Precision precision = Precision::Float32);
  /// The same for one output whose type the caller knows.
  ValueId appendTyped(Op op, Attributes attributes, ValueIds operands, Type type);
};

/// For each value, the index of the instruction that defines it, or -1.
std::vector<int> producersOf(const Program& program);
/// For each value, how often instructions, outputs and updates use it.
std::vector<int> useCountsOf(const Program& program);
/// For each value, the one whose memory it has: itself, unless it is the output of a reshape.
ValueIds memoryUnderReshapes(const Program& program);
/// For each value, whether it depends on constants and stable inputs alone.
std::vector<bool> stableValuesOf(const Program& program);
/// The part of `program` that computes `outputs`. `inputsUsed` receives the values that are its inputs.
Program subProgram(const Program& program, const std::vector<int>& producers, const ValueIds& outputs,
                   ValueIds& inputsUsed);
/// Equal for programs with the same values and instructions. Names do not count.
uint64_t hashOf(const Program& program);
/// The op's name; for a fused op, the names of what it holds.
std::string labelOf(const Instruction& instruction);

}  // namespace lz
