// Moves a bias, a residual connection and a ReLU into the contraction before them.
#include <unordered_map>

#include "core/passes/fusion_group.hpp"
#include "core/passes/rewrite.hpp"
#include "formats/cpp/prepare.hpp"

namespace lz::cpp {
namespace {

/// Whether `contraction` can do what `reader` does with its operand on `side`. If so, it now does.
bool absorb(const Program& program, Instruction& contraction, const Instruction& reader, size_t side) {
  const Type& result = program.typeOf(contraction.outputs[0]);
  const Type& space = program.typeOf(reader.outputs[0]);
  Attributes& attributes = contraction.attributes;
  if (attributes.has("low") || space.count() != result.count()) return false;
  if (reader.op == Op::Clamp) {
    for (const char* bound : {"low", "high"})
      attributes = attributes.with({bound, reader.attributes.real(bound)});
    return true;
  }
  if (attributes.has("addend")) return false;
  const ValueId term = reader.inputs[1 - side];
  const Pattern pattern = patternOf(program.typeOf(term).shape, space.shape);
  const bool isBias = !attributes.has("bias") && program.typeOf(term).count() == result.shape.back() &&
                      (pattern.empty() || pattern == Pattern{{result.shape.back(), result.count()}});
  if (!isBias && !pattern.empty()) return false;
  attributes = attributes.with({isBias ? "bias" : "addend", true});
  contraction.inputs.push_back(term);
  return true;
}

}  // namespace

Program attachEpilogues(Program program) {
  struct Source {
    Instruction contraction;
    size_t position;
  };
  const std::vector<int> uses = useCountsOf(program);
  // For each value that only one instruction reads, the contraction that gives it.
  std::unordered_map<ValueId, Source> sources;
  Rewriter(program).run([&](Instruction& instruction) {
    const Op op = instruction.op;
    const ValueId output = instruction.outputs[0];
    const auto note = [&](Source source) {
      if (uses[output] == 1) sources.emplace(output, std::move(source));
    };
    const auto rankOf = [&](size_t side) {
      const auto found = sources.find(instruction.inputs[side]);
      return found == sources.end() ? 0 : found->second.position + 1;
    };
    if (op == Op::MatMul || op == Op::Conv || op == Op::ConvInputGradient) {
      if (program.typeOf(output).dtype == DType::Float32) note({instruction, program.instructions.size()});
    } else if (op == Op::Reshape || op == Op::Add || op == Op::Clamp) {
      // Of two contractions the later one moves, which keeps its input alive the shorter.
      const size_t side = op == Op::Add && rankOf(1) > rankOf(0) ? 1 : 0;
      if (rankOf(side) == 0) return true;
      Source source = sources.at(instruction.inputs[side]);
      if (op != Op::Reshape) {
        Instruction& contraction = source.contraction;
        if (!absorb(program, contraction, instruction, side)) return true;
        contraction.outputs[0] = program.addValue({program.typeOf(contraction.outputs[0])});
        source.position = program.instructions.size();
        program.instructions.push_back(contraction);
        instruction = {Op::Reshape, {}, contraction.outputs, {output}};
      }
      note(std::move(source));
    }
    return true;
  });
  return program;
}

}  // namespace lz::cpp
