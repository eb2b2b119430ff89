#include "core/passes/quantized_values.hpp"

#include <algorithm>
#include <cmath>

namespace lz {
namespace {

constexpr int kSignShift = 128;

bool isByte(DType dtype) { return dtype == DType::UInt8 || dtype == DType::Int8; }

/// The one axis of `of` along which `setting` varies, or -1 for none. Nothing for several.
std::optional<int> varyingAxis(const Type& setting, const Type& of) {
  if (setting.count() == 1) return -1;
  const auto longest = std::ranges::max_element(setting.shape);
  if (*longest != setting.count()) return std::nullopt;
  return of.rank() - static_cast<int>(setting.shape.end() - longest);
}

}  // namespace

QuantizedValues::QuantizedValues(Program& program, Rewriter& rewriter)
    : program_(program), rewriter_(rewriter), stable_(stableValuesOf(program)), uses_(useCountsOf(program)) {}

const CodedValue* QuantizedValues::coded(ValueId id) const {
  const auto found = coded_.find(id);
  return found == coded_.end() ? nullptr : &found->second;
}

const CodedWeights* QuantizedValues::weights(ValueId id) const {
  const auto found = weights_.find(id);
  return found == weights_.end() ? nullptr : &found->second;
}

std::optional<int> QuantizedValues::shiftFor(const Attributes& bounds) {
  const double low = bounds.real("low");
  const double high = bounds.real("high");
  const int shift = low < 0 ? kSignShift : 0;
  if (low + shift < 0 || high + shift > 255 || low != std::trunc(low) || high != std::trunc(high))
    return std::nullopt;
  return shift;
}

std::optional<double> QuantizedValues::uniformValueOf(ValueId id) {
  for (const Instruction* step = nullptr; !program_.values[id].constant; id = step->inputs[0]) {
    step = rewriter_.producer(id, Op::Reshape);
    if (step == nullptr && isFloating(program_.typeOf(id).dtype)) step = rewriter_.producer(id, Op::Cast);
    if (step == nullptr) return std::nullopt;
  }
  const std::vector<double> numbers = program_.values[id].constant.toVector<double>();
  if (numbers.empty() || std::ranges::count(numbers, numbers[0]) != std::ssize(numbers)) return std::nullopt;
  return numbers[0];
}

bool QuantizedValues::areSame(ValueId a, ValueId b) {
  return a == b || (uniformValueOf(a) && uniformValueOf(a) == uniformValueOf(b));
}

ValueId QuantizedValues::cast(ValueId id, DType dtype) {
  return program_.typeOf(id).dtype == dtype ? id : program_.append(Op::Cast, {{"dtype", dtype}}, {id})[0];
}

ValueId QuantizedValues::shifted(ValueId id, int amount) {
  if (amount == 0) return id;
  const ValueId addend = program_.addConstant(Tensor::scalar(amount, DType::Float32));
  return program_.append(Op::Add, {}, {cast(id, DType::Float32), addend})[0];
}

ValueId QuantizedValues::fromBytes(ValueId id) {
  const CodedValue* value = coded(id);
  if (value == nullptr || !stored_.contains(value->origin)) return id;
  const auto [entry, isNew] = recent_.try_emplace(id);
  if (!isNew) return entry->second;
  const DType dtype = program_.typeOf(id).dtype;
  if (value->scale == kNoValue) return entry->second = cast(shifted(value->bytes, -value->shift), dtype);
  const ValueIds operands = {cast(value->bytes, dtype), value->scale,
                             cast(shifted(value->zero, value->shift), dtype)};
  return entry->second = program_.append(Op::Dequantize, {}, operands)[0];
}

void QuantizedValues::follow(const Instruction& instruction) {
  const OpClass opClass = infoOf(instruction.op).opClass;
  if (opClass == OpClass::Kernel || opClass == OpClass::Internal) recent_.clear();
  if (instruction.outputs.empty() || program_.typeOf(instruction.outputs[0]).count() == 0) return;
  switch (instruction.op) {
    case Op::Cast:
      return followCast(instruction.inputs[0], instruction.outputs[0]);
    case Op::Quantize:
      return followQuantize(instruction);
    case Op::Dequantize:
      return followDequantize(instruction);
    case Op::UnpackWeight:
      return followUnpack(instruction);
    case Op::Reshape:
    case Op::Transpose:
    case Op::MaxPool:
      return followMove(instruction);
    default:
      return;
  }
}

void QuantizedValues::followCast(ValueId from, ValueId to) {
  const DType source = program_.typeOf(from).dtype;
  const DType target = program_.typeOf(to).dtype;
  const bool widens = target == DType::Float32 || target == DType::Float64;
  if (isStable(from)) {
    const CodedWeights* known = weights(from);
    const int shift = (isByte(source) ? source : target) == DType::UInt8 ? -kSignShift : 0;
    if (known && known->scales == kNoValue && (widens || (isByte(target) && known->shift == shift))) {
      weights_[to] = *known;
    } else if (isByte(source) && widens) {
      weights_[to] = {.codes = cast(shifted(from, shift), DType::Int8), .shift = shift};
    }
    return;
  }
  const CodedValue* known = coded(from);
  const int shift = (isByte(source) ? source : target) == DType::Int8 ? kSignShift : 0;
  if (known && known->scale == kNoValue && (widens || (isByte(target) && known->shift == shift))) {
    coded_[to] = *known;
  } else if (isByte(source) && widens) {
    coded_[to] = {cast(shifted(from, shift), DType::UInt8), shift};
  }
}

void QuantizedValues::followQuantize(const Instruction& instruction) {
  const ValueId result = instruction.outputs[0];
  const std::optional<int> shift = shiftFor(instruction.attributes);
  if (!shift || program_.typeOf(result).dtype != DType::Float32) return;
  if (isStable(result)) {
    const int toSigned = *shift - kSignShift;
    weights_[result] = {.codes = cast(shifted(result, toSigned), DType::Int8), .shift = toSigned};
    return;
  }
  const CodedValue* known = coded(instruction.inputs[0]);
  const bool undoes = known && known->scale != kNoValue && known->shift == *shift &&
                      instruction.attributes.real("high") - instruction.attributes.real("low") == 255 &&
                      program_.typeOf(known->bytes).shape == program_.typeOf(result).shape &&
                      areSame(known->scale, instruction.inputs[1]) &&
                      areSame(known->zero, instruction.inputs[2]);
  coded_[result] = undoes ? CodedValue{.bytes = known->bytes, .shift = *shift, .origin = known->origin}
                          : CodedValue{cast(shifted(result, *shift), DType::UInt8), *shift};
}

void QuantizedValues::followDequantize(const Instruction& instruction) {
  const ValueId codes = instruction.inputs[0];
  const ValueId scale = instruction.inputs[1];
  const ValueId zero = instruction.inputs[2];
  const Type type = program_.typeOf(instruction.outputs[0]);
  if (type != program_.typeOf(codes)) return;
  if (const CodedValue* known = coded(codes); known && known->scale == kNoValue) {
    coded_[instruction.outputs[0]] = {known->bytes, known->shift, scale, zero, known->origin};
  }
  const CodedWeights* known = weights(codes);
  if (!known || known->scales != kNoValue) return;
  const bool symmetric = uniformValueOf(zero) == -known->shift;
  const std::optional<int> byScale = varyingAxis(program_.typeOf(scale), type);
  const std::optional<int> byZero = symmetric ? -1 : varyingAxis(program_.typeOf(zero), type);
  if (!byScale || !byZero || (*byScale != *byZero && std::min(*byScale, *byZero) >= 0)) return;
  const int axis = std::max(*byScale, *byZero);
  weights_[instruction.outputs[0]] = {known->codes, scale, symmetric ? kNoValue : shifted(zero, known->shift),
                                      known->transposed && axis >= 0 ? 1 - axis : axis, known->transposed};
}

void QuantizedValues::followUnpack(const Instruction& instruction) {
  const ValueIds& in = instruction.inputs;
  const Type& codes = program_.typeOf(in[0]);
  if (codes.dtype != DType::Int8 || !isStable(in[0]) ||
      program_.typeOf(in[1]).shape != Shape{codes.shape[0], 1})
    return;
  weights_[instruction.outputs[0]] = {.codes = in[0],
                                      .scales = in[1],
                                      .axis = 0,
                                      .transposed = instruction.attributes.flag("transposed"),
                                      .isNarrow = true};
}

void QuantizedValues::followMove(const Instruction& instruction) {
  const ValueId from = instruction.inputs[0];
  const ValueId to = instruction.outputs[0];
  if (const CodedWeights* known = weights(from);
      known && instruction.op == Op::Transpose && instruction.attributes.ints("order") == Ints{1, 0}) {
    (weights_[to] = *known).transposed ^= true;
  }
  if (coded(from) == nullptr) return;
  CodedValue value = *coded(from);
  const auto isNumber = [&](ValueId id) { return program_.typeOf(id).rank() == 0; };
  if (value.scale != kNoValue && !(isNumber(value.scale) && isNumber(value.zero))) return;
  const bool pools = instruction.op == Op::MaxPool;
  if (pools && (usesOf(instruction.outputs[1]) > 0 || instruction.attributes.has("size") ||
                (value.scale != kNoValue && uniformValueOf(value.scale).value_or(1) <= 0))) {
    return;
  }
  value.bytes = program_.appendTyped(pools ? Op::ByteMaxPool : instruction.op, instruction.attributes,
                                     {value.bytes}, {DType::UInt8, program_.typeOf(to).shape});
  if (pools) markStored(value);
  coded_[to] = value;
}

}  // namespace lz
