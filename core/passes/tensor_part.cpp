#include "core/passes/tensor_part.hpp"

#include <algorithm>

#include "core/ops/fused_attention.hpp"
#include "core/ops/reduction.hpp"
#include "core/ops/slicing.hpp"
#include "core/passes/rewrite.hpp"
#include "core/shape_math.hpp"

namespace lz {
namespace {

bool isAttention(Op op) { return op == Op::FusedAttention || op == Op::AttentionGradient; }

OptionalPart reshaped(const TensorPart& part, const Shape& from, const Shape& to) {
  const int64_t step = productOf(from, part.axis + 1, static_cast<int>(from.size())) * part.within;
  int64_t stride = 1;
  for (int axis = static_cast<int>(to.size()) - 1; axis >= 0; stride *= to[axis--]) {
    if (step % stride == 0 && stride * to[axis] % (step * part.size) == 0)
      return TensorPart{axis, part.size, step / stride, part.first, part.count};
  }
  return std::nullopt;
}

/// The part of an operand that broadcasts to a result of this rank.
OptionalPart unlessBroadcast(const TensorPart& part, int rank, const Type& operand) {
  const int axis = part.axis - rank + operand.rank();
  return axis >= 0 && operand.shape[axis] != 1 ? OptionalPart(part.onAxis(axis)) : std::nullopt;
}

/// The input's axis for each axis of the result of a transposition or a reduction, or -1.
Ints sourceAxes(const Program& program, const Instruction& instruction) {
  if (instruction.op == Op::Transpose) return instruction.attributes.ints("order");
  const int rank = program.typeOf(instruction.inputs[0]).rank();
  Ints axes = allAxes(rank);
  for (const int64_t axis : reducedAxes(instruction.attributes, rank)) axes[axis] = -1;
  if (program.typeOf(instruction.outputs[0]).rank() < rank) std::erase(axes, -1);
  return axes;
}

/// The shape in which the positions have an axis of their own, and that axis.
std::pair<Shape, int64_t> separated(Shape shape, const TensorPart& part) {
  const int64_t repeats = shape[part.axis] / (part.size * part.within);
  shape[part.axis] = part.size;
  if (part.within > 1) shape.insert(shape.begin() + part.axis + 1, part.within);
  if (repeats > 1) shape.insert(shape.begin() + part.axis, repeats);
  return {std::move(shape), part.axis + (repeats > 1 ? 1 : 0)};
}

Attributes sliceAttributes(const TensorPart& part, int64_t axis) {
  return {{"starts", Ints{part.first}},
          {"stops", Ints{part.first + part.count}},
          {"steps", Ints{1}},
          {"axes", Ints{axis}}};
}

OptionalPart slicedPart(const Attributes& attributes, const Shape& whole) {
  OptionalPart part;
  const std::vector<Progression> ranges = resolveSlices(attributes, whole);
  for (int axis = 0; axis < std::ssize(ranges); ++axis) {
    const Progression& range = ranges[axis];
    if (range.count == 0 || (range.step != 1 && range.count > 1)) return std::nullopt;
    if (range.count == whole[axis]) continue;
    if (part) return std::nullopt;
    part = {axis, whole[axis], 1, range.first, range.count};
  }
  return part;
}

OptionalPart takenPart(const Attributes& attributes, const Tensor& indices, const Shape& whole) {
  if (!indices || indices.count() != 1 || attributes.has("frozen") || elementCount(whole) == 0)
    return std::nullopt;
  const int axis = normalizeAxis(attributes.integer("axis"), static_cast<int>(whole.size()));
  const int64_t size = whole[axis];
  const auto index = indices.item<int64_t>();
  if (size == 1 || index >= size || index < (attributes.flag("no_wrap") ? 0 : -size)) return std::nullopt;
  return TensorPart{axis, size, 1, index < 0 ? index + size : index, 1};
}

}  // namespace

Type TensorPart::typeIn(Type whole) const {
  whole.shape[axis] = whole.shape[axis] / size * count;
  return whole;
}

OptionalPart partNamedBy(const Program& program, const Instruction& instruction) {
  const Op op = instruction.op;
  if (op != Op::Slice && op != Op::SliceGradient && op != Op::Take && op != Op::TakeGradient)
    return std::nullopt;
  const Shape& whole =
      program.typeOf(op == Op::Slice || op == Op::Take ? instruction.inputs[0] : instruction.outputs[0])
          .shape;
  if (op == Op::Slice || op == Op::SliceGradient) return slicedPart(instruction.attributes, whole);
  return takenPart(instruction.attributes, program.values[instruction.inputs[1]].constant, whole);
}

std::vector<OptionalPart> operandParts(const Program& program, const Instruction& instruction,
                                       const TensorPart& part) {
  const OpClass opClass = infoOf(instruction.op).opClass;
  const ValueIds& inputs = instruction.inputs;
  const Type& result = program.typeOf(instruction.outputs[0]);
  const int rank = result.rank();
  if (std::any_of(inputs.begin(), inputs.end(), [&](ValueId id) { return program.typeOf(id).count() == 0; }))
    return {};
  std::vector<OptionalPart> parts(inputs.size());
  const auto follow = [&](int input) {
    parts[input] = unlessBroadcast(part, rank, program.typeOf(inputs[input]));
  };

  if (opClass == OpClass::Elementwise || (instruction.op == Op::MatMul && part.axis < rank - 2)) {
    for (int input = 0; input < std::ssize(inputs); ++input) follow(input);
  } else if (opClass == OpClass::View) {
    parts[0] = reshaped(part, result.shape, program.typeOf(inputs[0]).shape);
    if (!parts[0]) return {};
  } else if (opClass == OpClass::Reduction || instruction.op == Op::Transpose) {
    parts[0] = part.onAxis(static_cast<int>(sourceAxes(program, instruction)[part.axis]));
  } else if (instruction.op == Op::MatMul && part.axis == rank - 2) {
    // Columns stay whole, because a slice of a weight would be a copy of it.
    parts[0] =
        part.onAxis(program.typeOf(inputs[0]).rank() - (instruction.attributes.flag("transpose_a") ? 1 : 2));
  } else if (isAttention(instruction.op) && part.axis == rank - 2 && result.shape[part.axis] == part.size) {
    const FusedAttention form(instruction.op, instruction.attributes, inputs.size());
    follow(FusedAttention::kQuery);
    if (instruction.op == Op::AttentionGradient) follow(FusedAttention::kGradient);
    if (form.hasMask) follow(form.mask);
  } else {
    return {};
  }
  return parts;
}

OptionalPart resultPart(const Program& program, const Instruction& instruction, int input,
                        const TensorPart& part) {
  const OpClass opClass = infoOf(instruction.op).opClass;
  const Type& operand = program.typeOf(instruction.inputs[input]);
  const Type& result = program.typeOf(instruction.outputs[0]);
  if (result.count() == 0) return std::nullopt;
  if (opClass == OpClass::View) return reshaped(part, operand.shape, result.shape);
  for (int axis = 0; axis < result.rank(); ++axis) {
    if (result.shape[axis] != operand.shape[part.axis]) continue;
    const std::vector<OptionalPart> parts = operandParts(program, instruction, part.onAxis(axis));
    if (!parts.empty() && parts[input] == part) return part.onAxis(axis);
  }
  return std::nullopt;
}

Attributes attributesForPart(const Program& program, const Instruction& instruction, const TensorPart& part) {
  const Attributes& attributes = instruction.attributes;
  if (attributes.has("shape"))
    return attributes.with({"shape", part.typeIn(program.typeOf(instruction.outputs[0])).shape});
  if (!isAttention(instruction.op)) return attributes;
  if (attributes.has(FusedAttention::kFirstQuery)) {
    return attributes.with(
        {FusedAttention::kFirstQuery, attributes.integer(FusedAttention::kFirstQuery) + part.first});
  }
  return attributes.with({FusedAttention::kFirstQuery, part.first})
      .with({FusedAttention::kAllQueries, part.size});
}

ValueId appendSlice(Program& program, ValueId whole, const TensorPart& part) {
  const Type type = program.typeOf(whole);
  auto [shape, axis] = separated(type.shape, part);
  const ValueId source = appendReshape(program, whole, shape);
  shape[axis] = part.count;
  const ValueId slice =
      program.appendTyped(Op::Slice, sliceAttributes(part, axis), {source}, {type.dtype, shape});
  return appendReshape(program, slice, part.typeIn(type).shape);
}

ValueId appendZerosAround(Program& program, ValueId contents, const TensorPart& part, const Type& whole) {
  const auto [shape, axis] = separated(whole.shape, part);
  Shape inner = shape;
  inner[axis] = part.count;
  const ValueId padded =
      program.appendTyped(Op::SliceGradient, sliceAttributes(part, axis).with({"shape", shape}),
                          {appendReshape(program, contents, inner)}, {whole.dtype, shape});
  return appendReshape(program, padded, whole.shape);
}

}  // namespace lz
