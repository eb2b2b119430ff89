#include "core/passes/cycles.hpp"

#include "core/shape_math.hpp"

namespace lz {

double productCyclesOf(const Program& program, const Instruction& instruction) {
  constexpr double kProductsPerCycle = 16;
  const auto cycles = [&](ValueId tensor, int64_t productsForEachElement) {
    return static_cast<double>(program.typeOf(tensor).count()) * static_cast<double>(productsForEachElement) /
           kProductsPerCycle;
  };
  const auto pixelsOf = [&](ValueId image) {
    const Type& type = program.typeOf(image);
    return productOf(type.shape, 0, type.rank() - 1);
  };
  const ValueIds& inputs = instruction.inputs;
  switch (instruction.op) {
    case Op::Conv:
      return cycles(inputs[1], pixelsOf(instruction.outputs[0]));
    case Op::ConvInputGradient:
      return cycles(inputs[1], pixelsOf(inputs[0]));
    case Op::ConvWeightGradient:
      return cycles(instruction.outputs[0], pixelsOf(inputs[0]));
    case Op::MatMul:
    case Op::PackedMatMul:
    case Op::FusedAttention:
    case Op::FusedRecurrent:
      return cycles(
          instruction.outputs[0],
          program.typeOf(inputs[0]).shape.end()[instruction.attributes.flag("transpose_a") ? -2 : -1]);
    default:
      return 0;
  }
}

}  // namespace lz
