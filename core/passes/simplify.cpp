// Local rewrites, none of which changes a result.
#include "core/passes/passes.hpp"
#include "core/passes/rewrite.hpp"
#include "core/shape_math.hpp"

namespace lz {
namespace {

class Simplifier {
 public:
  explicit Simplifier(Program& program)
      : program_(program), rewriter_(program), uses_(useCountsOf(program)) {}

  void run() {
    rewriter_.run([&](Instruction& instruction) {
      const ValueId same = simplified(instruction);
      if (same != kNoValue) rewriter_.replace(instruction.outputs[0], same);
      return same == kNoValue;
    });
  }

 private:
  /// Rewrites the instruction, and returns a value that equals its output if there is one.
  ValueId simplified(Instruction& instruction) {
    const OpClass opClass = infoOf(instruction.op).opClass;
    if (opClass == OpClass::View) return view(instruction);
    if (opClass == OpClass::Reduction) return keepsCount(instruction) ? view(instruction) : kNoValue;
    switch (instruction.op) {
      case Op::Transpose:
        return transpose(instruction);
      case Op::Expand:
        return keepsCount(instruction) ? view(instruction) : kNoValue;
      case Op::Cast:
        return ifSameType(instruction, 0);
      case Op::Multiply:
        if (isOne(instruction.inputs[0])) return ifSameType(instruction, 1);
        [[fallthrough]];
      case Op::Divide:
        return isOne(instruction.inputs[1]) ? ifSameType(instruction, 0) : kNoValue;
      default:
        return kNoValue;
    }
  }

  ValueId view(Instruction& instruction) {
    instruction.op = Op::Reshape;
    instruction.attributes = {};
    if (const Instruction* inner = rewriter_.producer(instruction.inputs[0], Op::Reshape)) {
      instruction.inputs = inner->inputs;
      ++uses_[instruction.inputs[0]];
    }
    return ifSameType(instruction, 0);
  }

  ValueId transpose(Instruction& instruction) {
    const ValueId source = instruction.inputs[0];
    const Ints order = instruction.attributes.ints("order");
    Ints unchanged = allAxes(static_cast<int>(order.size()));
    if (order == unchanged) return ifSameType(instruction, 0);
    std::swap(unchanged[order.size() - 2], unchanged.back());
    Instruction* product = rewriter_.producer(source, Op::MatMul);
    if (product == nullptr || order != unchanged || uses_[source] != 1) return kNoValue;

    // (AB)' = B'A' spares a weight's gradient its transposition.
    const Attributes flags = product->attributes;
    product->attributes = flags.with({"transpose_a", !flags.flag("transpose_b")})
                              .with({"transpose_b", !flags.flag("transpose_a")});
    std::swap(product->inputs[0], product->inputs[1]);
    program_.values[source].type = program_.typeOf(instruction.outputs[0]);
    uses_[source] = uses_[instruction.outputs[0]];
    return source;
  }

  bool keepsCount(const Instruction& instruction) const {
    const int64_t count = program_.typeOf(instruction.inputs[0]).count();
    return count == program_.typeOf(instruction.outputs[0]).count();
  }

  /// The input that can stand for the output, and so takes over its uses.
  ValueId ifSameType(const Instruction& instruction, int input) {
    const ValueId id = instruction.inputs[input];
    if (program_.typeOf(id) != program_.typeOf(instruction.outputs[0])) return kNoValue;
    uses_[id] += uses_[instruction.outputs[0]] - 1;
    return id;
  }

  bool isOne(ValueId id) const {
    const Tensor& constant = program_.values[id].constant;
    return constant && constant.count() == 1 && constant.item<double>() == 1;
  }

  Program& program_;
  Rewriter rewriter_;
  std::vector<int> uses_;
};

}  // namespace

Program simplify(Program program) {
  Simplifier(program).run();
  return program;
}

}  // namespace lz
