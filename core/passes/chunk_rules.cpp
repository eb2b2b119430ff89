#include "core/passes/chunk_rules.hpp"

#include <algorithm>

#include "core/passes/cycles.hpp"
#include "core/passes/fusion_group.hpp"
#include "core/shape_math.hpp"

namespace lz {
namespace {

constexpr double kBytesPerCycle = 16;
constexpr double kCyclesPerCall = 500;

double bytesOf(const Program& program, const ValueIds& ids) {
  size_t bytes = 0;
  for (const ValueId id : ids) bytes += program.typeOf(id).bytes();
  return static_cast<double>(bytes);
}

ChunkRule splitAll(const Program& program, const Instruction& instruction, int64_t units) {
  return {units, std::vector(instruction.inputs.size(), true), std::vector(instruction.outputs.size(), true),
          (bytesOf(program, instruction.inputs) + bytesOf(program, instruction.outputs)) / kBytesPerCycle,
          kCyclesPerCall};
}

struct Contraction {
  int64_t units;
  bool isWeightGradient;
  /// How much more than a matrix its weights cost for each chunk.
  double burden = 1;
};

std::optional<ChunkRule> contractionRule(const Program& program, const Instruction& instruction,
                                         const Contraction& shape) {
  const Type& weight =
      program.typeOf(shape.isWeightGradient ? instruction.outputs[0] : instruction.inputs[1]);
  ChunkRule rule = splitAll(program, instruction, shape.units);
  // Where the weights are the larger part of the traffic, it is better to split them than the batch.
  constexpr double kSmallWeightBytes = 128 << 10;
  const auto bytes = static_cast<double>(weight.bytes());
  if (weight.dtype != DType::Float32 || bytes > std::max(kSmallWeightBytes, rule.work * kBytesPerCycle / 9))
    return std::nullopt;
  (shape.isWeightGradient ? rule.splitOutputs[0] : rule.splitInputs[1]) = false;
  rule.work += productCyclesOf(program, instruction);
  rule.overhead +=
      static_cast<double>(weight.count()) * (shape.isWeightGradient ? 0.75 : 0.25) * shape.burden;
  return rule;
}

std::optional<ChunkRule> convRule(const Program& program, const Instruction& instruction) {
  const bool isWeightGradient = instruction.op == Op::ConvWeightGradient;
  const Shape& weight =
      program.typeOf(isWeightGradient ? instruction.outputs[0] : instruction.inputs[1]).shape;
  const Type& first = program.typeOf(instruction.inputs[0]);
  const Type& second = program.typeOf(isWeightGradient ? instruction.inputs[1] : instruction.outputs[0]);
  const int64_t pixels = first.count() / first.shape.back();
  const int64_t otherPixels = second.count() / second.shape.back();
  const auto allAre = [&](std::string_view name, int64_t value) {
    return std::ranges::all_of(instruction.attributes.ints(name),
                               [&](int64_t each) { return each == value; });
  };
  const bool hasWindow = elementCount(weight) != weight[0] * weight[1];
  const bool isPointwise = !hasWindow && allAre("stride", 1) && allAre("padding", 0) && pixels == otherPixels;
  // Winograd's weights are four times as large, and its arithmetic is a third.
  const bool isWinograd =
      weight.size() == 4 && weight[1] > 1 && weight[2] == 3 && weight[3] == 3 && allAre("stride", 1);
  return contractionRule(program, instruction,
                         {isPointwise ? pixels : first.shape[0], isWeightGradient,
                          isWinograd  ? 12.0
                          : hasWindow ? 2
                                      : 1});
}

std::optional<ChunkRule> matMulRule(const Program& program, const Instruction& instruction) {
  const Type& a = program.typeOf(instruction.inputs[0]);
  const bool isWeightGradient = instruction.attributes.flag("transpose_a");
  if (program.typeOf(instruction.inputs[1]).rank() != 2 ||
      (isWeightGradient && (a.rank() != 2 || instruction.attributes.flag("transpose_b")))) {
    return std::nullopt;
  }
  return contractionRule(program, instruction, {a.count() / a.shape.back(), isWeightGradient});
}

std::optional<ChunkRule> fusedRule(const Program& program, const Instruction& instruction) {
  const Program& body = *instruction.attributes.program("body");
  ChunkRule rule = splitAll(program, instruction, spaceOf(body)[0]);
  const auto isSplit = [&](ValueId id) { return body.typeOf(id).shape[0] != 1; };
  for (const Instruction& inner : body.instructions) {
    const ValueId result = inner.outputs[0];
    if (isSplit(result)) continue;
    const DType dtype = body.typeOf(result).dtype;
    const auto reads = [&](const Instruction& other) { return std::ranges::count(other.inputs, result) > 0; };
    if (inner.op != Op::Sum || (dtype != DType::Float32 && dtype != DType::Float64) ||
        std::ranges::any_of(body.instructions, reads)) {
      return std::nullopt;
    }
    rule.overhead += static_cast<double>(body.typeOf(result).count());
  }
  std::transform(body.inputs.begin(), body.inputs.end(), rule.splitInputs.begin(), isSplit);
  std::transform(body.outputs.begin(), body.outputs.end(), rule.splitOutputs.begin(), isSplit);
  return rule;
}

/// A share that is not made of whole images becomes one line of pixels, which is all that a pointwise op
/// sees.
Shape shareOf(Shape shape, int64_t size, int64_t units) {
  if (shape[0] * size % units == 0) {
    shape[0] = shape[0] * size / units;
    return shape;
  }
  const int64_t count = elementCount(shape) / units * size;
  if (count % shape.back() != 0) return {count};
  std::fill(shape.begin(), shape.end() - 1, 1);
  shape.end()[-2] = count / shape.back();
  return shape;
}

}  // namespace

std::optional<ChunkRule> chunkRuleOf(const Program& program, const Instruction& instruction) {
  const auto isEmpty = [&](ValueId id) { return program.typeOf(id).count() == 0; };
  if (std::ranges::any_of(instruction.inputs, isEmpty) || std::ranges::any_of(instruction.outputs, isEmpty))
    return std::nullopt;
  switch (instruction.op) {
    case Op::Fused:
      return fusedRule(program, instruction);
    case Op::Conv:
    case Op::ConvInputGradient:
    case Op::ConvWeightGradient:
      return convRule(program, instruction);
    case Op::MatMul:
      return matMulRule(program, instruction);
    case Op::Transpose:
      if (instruction.attributes.ints("order")[0] != 0) return std::nullopt;
      [[fallthrough]];
    case Op::MaxPool:
    case Op::MaxPoolGradient:
    case Op::AveragePool:
    case Op::AveragePoolGradient:
      return splitAll(program, instruction, program.typeOf(instruction.inputs[0]).shape[0]);
    default:
      return std::nullopt;
  }
}

Attributes shareOfFused(const Attributes& fused, int64_t size, int64_t units) {
  auto body = std::make_shared<Program>(*fused.program("body"));
  for (Value& value : body->values) {
    int64_t& rows = value.type.shape[0];
    if (rows != 1) rows = rows / units * size;
  }
  return {{"body", ProgramPtr(std::move(body))}};
}

Program chunkOf(const Attributes& chunked, int64_t size) {
  const int64_t units = chunked.integer("units");
  Program chunk = *chunked.program("body");
  for (const int64_t id : chunked.ints("split")) {
    Shape& shape = chunk.values[id].type.shape;
    shape = shareOf(std::move(shape), size, units);
  }
  for (Instruction& instruction : chunk.instructions) {
    if (instruction.op == Op::Fused)
      instruction.attributes = shareOfFused(instruction.attributes, size, units);
  }
  return chunk;
}

}  // namespace lz
