// The loop that most passes share: look at each instruction in turn, and keep or replace it.
#pragma once

#include <numeric>

#include "core/program.hpp"

namespace lz {

class Rewriter {
 public:
  explicit Rewriter(Program& program) : program_(program), replacements_(program.values.size()) {
    std::iota(replacements_.begin(), replacements_.end(), 0);
  }

  /// `rule` gets each instruction with its inputs already replaced. It may change the instruction and append
  /// others before it, and returns whether to keep it.
  template <typename Rule>
  void run(Rule rule) {
    std::vector<Instruction> old = std::move(program_.instructions);
    program_.instructions.clear();
    program_.instructions.reserve(old.size());
    for (Instruction& instruction : old) {
      for (ValueId& input : instruction.inputs) input = replacements_[input];
      if (rule(instruction)) program_.instructions.push_back(std::move(instruction));
    }
    for (ValueId& output : program_.outputs) output = replacements_[output];
    for (Update& update : program_.updates) update.value = replacements_[update.value];
  }

  /// Later uses of `from` become uses of `to`.
  void replace(ValueId from, ValueId to) { replacements_[from] = to; }

  /// The instruction that defines `id` so far, if its op is `op`. Valid until the next one is appended.
  Instruction* producer(ValueId id, Op op) {
    producers_.resize(program_.values.size(), -1);
    for (; indexed_ < program_.instructions.size(); ++indexed_) {
      for (const ValueId output : program_.instructions[indexed_].outputs) {
        producers_[output] = static_cast<int>(indexed_);
      }
    }
    if (producers_[id] < 0 || program_.instructions[producers_[id]].op != op) return nullptr;
    return &program_.instructions[producers_[id]];
  }

 private:
  Program& program_;
  ValueIds replacements_;
  std::vector<int> producers_;
  size_t indexed_ = 0;
};

/// `id` under another shape with as many elements.
inline ValueId appendReshape(Program& program, ValueId id, const Shape& shape) {
  if (program.typeOf(id).shape == shape) return id;
  return program.appendTyped(Op::Reshape, {}, {id}, {program.typeOf(id).dtype, shape});
}

}  // namespace lz
