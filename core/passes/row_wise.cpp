#include "core/passes/row_wise.hpp"

#include <algorithm>

#include "core/shape_math.hpp"

namespace lz {
namespace {

RowRole broadcastRole(Shape operand, const Shape& result, int axes) {
  operand.insert(operand.begin(), result.size() - operand.size(), 1);
  if (std::equal(result.begin(), result.begin() + axes, operand.begin())) return RowRole::Own;
  return productOf(operand, 0, axes) == 1 ? RowRole::Shared : RowRole::Repeated;
}

/// Whether an op that moves or reduces elements leaves the first `axes` axes alone, given that their sizes
/// stay.
bool staysWithinRows(const Instruction& instruction, int rank, int axes) {
  const Attributes& attributes = instruction.attributes;
  const auto isInner = [&](int64_t axis) { return normalizeAxis(axis, rank) >= axes; };
  switch (instruction.op) {
    case Op::Slice:
      return std::ranges::all_of(attributes.ints("axes"), isInner);
    case Op::Concat:
    case Op::Split:
    case Op::Gather:
    case Op::Scatter:
      return isInner(attributes.integer("axis"));
    case Op::Transpose:
      return std::all_of(attributes.ints("order").begin() + axes, attributes.ints("order").end(), isInner) &&
             std::is_sorted(attributes.ints("order").begin(), attributes.ints("order").begin() + axes);
    default:
      return infoOf(instruction.op).opClass == OpClass::Reduction;
  }
}

}  // namespace

int axesOfRows(const Shape& shape, int64_t rows) {
  int64_t product = 1;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    product *= shape[axis];
    if (product == rows) return axis + 1;
  }
  return 0;
}

bool isRowProduct(const Program& program, const Instruction& instruction) {
  return (instruction.op == Op::MatMul || instruction.op == Op::PackedMatMul) &&
         !instruction.attributes.flag("transpose_a") && program.typeOf(instruction.inputs[1]).rank() == 2;
}

std::vector<RowRole> rowRolesOf(const Program& program, const Instruction& instruction, int64_t rows) {
  const auto isEmpty = [&](ValueId id) { return program.typeOf(id).count() == 0; };
  const Type& result = program.typeOf(instruction.outputs[0]);
  const int axes = axesOfRows(result.shape, rows);
  if (axes == 0 || std::ranges::any_of(instruction.inputs, isEmpty) ||
      std::ranges::any_of(instruction.outputs, isEmpty)) {
    return {};
  }
  std::vector roles(instruction.inputs.size(), RowRole::Own);
  if (infoOf(instruction.op).opClass == OpClass::Elementwise) {
    std::ranges::transform(instruction.inputs, roles.begin(), [&](ValueId id) {
      return broadcastRole(program.typeOf(id).shape, result.shape, axes);
    });
    return roles;
  }
  if (isRowProduct(program, instruction) && axes < result.rank()) {
    std::fill(roles.begin() + 1, roles.end(), RowRole::Shared);
    return roles;
  }
  const bool keepsRows = std::ranges::all_of(instruction.inputs, [&](ValueId id) {
    const Shape& shape = program.typeOf(id).shape;
    return shape.size() == result.shape.size() && broadcastRole(shape, result.shape, axes) == RowRole::Own;
  });
  if (!keepsRows || !staysWithinRows(instruction, result.rank(), axes)) return {};
  return roles;
}

}  // namespace lz
