#include "express/import/symbolic_sizes.hpp"

#include <algorithm>

#include "core/shape_math.hpp"
#include "lazulite/error.hpp"

namespace lz {
namespace {

constexpr int64_t kLongestVector = 32;

Sizes allButLast(Sizes sizes, size_t count) {
  sizes.resize(sizes.size() - count);
  return sizes;
}

}  // namespace

SymbolicSizes::Facts& SymbolicSizes::factsOf(ValueId id) {
  Facts& facts = facts_[id];
  if (facts.isSet) return facts;
  const Value& value = program_.values[id];
  setShape(id, value.type.shape, {});
  if (value.constant && facts.contents) facts.contents = knownSizes(value.constant.toVector<int64_t>());
  return facts;
}

void SymbolicSizes::setShape(ValueId id, const Shape& known, const Sizes& derived) {
  Facts& facts = facts_[id] = {.isSet = true, .shape = knownSizes(known)};
  for (size_t axis = 0; axis < known.size(); ++axis) {
    if (known[axis] != kFree) continue;
    const bool isDerived = derived.size() == known.size() && algebra_.isDimension(derived[axis]);
    facts.shape[axis] = isDerived ? derived[axis] : algebra_.unknown(true);
  }
  const Type type = knownTypeOf(id);
  if (holdsSizes(type, kLongestVector))
    facts.contents = algebra_.sizesOf(Ints(type.count(), kUnknown), kUnknown);
}

Shape SymbolicSizes::knownShapeOf(ValueId id) { return numbersOf(factsOf(id).shape, kFree); }

Tensor SymbolicSizes::knownContentsOf(ValueId id) {
  if (program_.values[id].constant) return program_.values[id].constant;
  const std::optional<Sizes>& contents = factsOf(id).contents;
  if (!contents || !std::ranges::all_of(*contents, &Size::isKnown)) return {};
  return Tensor::from(numbersOf(*contents, 0), knownShapeOf(id)).to(program_.typeOf(id).dtype);
}

std::optional<Sizes> SymbolicSizes::attributeOf(const Instruction& instruction, std::string_view name) {
  const AttributeValue* value = instruction.attributes.find(name);
  if (const auto* source = std::get_if<FromOperand>(value)) {
    return factsOf(instruction.inputs[source->index]).contents;
  }
  if (const auto* list = std::get_if<Ints>(value)) return knownSizes(*list);
  return Sizes{{instruction.attributes.integer(name)}};
}

Attributes SymbolicSizes::suppliedAttributes(const Instruction& instruction) {
  std::vector<Attribute> list(instruction.attributes.all().begin(), instruction.attributes.all().end());
  for (Attribute& attribute : list) {
    const auto* source = std::get_if<FromOperand>(&attribute.value);
    if (source == nullptr) continue;
    const Type& type = program_.typeOf(instruction.inputs[source->index]);
    const std::optional<Sizes> contents = attributeOf(instruction, attribute.name);
    const Ints numbers = contents ? numbersOf(*contents, kUnknown) : Ints(type.count(), kUnknown);
    attribute.value = type.rank() == 0 ? AttributeValue(numbers[0]) : AttributeValue(numbers);
  }
  return Attributes(std::move(list));
}

void SymbolicSizes::add(const Instruction& instruction) {
  const Attributes attributes = suppliedAttributes(instruction);
  Types operands;
  for (const ValueId id : instruction.inputs) operands.push_back(knownTypeOf(id));
  operands.resize(operands.size() - instruction.attributes.operandCount());
  std::vector<const Type*> pointers;
  for (const Type& type : operands) pointers.push_back(&type);
  try {
    const Types types = inferTypes(instruction.op, attributes, pointers);
    const Sizes derived = resultShape(instruction, attributes);
    for (size_t i = 0; i < std::min(types.size(), instruction.outputs.size()); ++i) {
      const bool isAlike = i == 0 || instruction.op == Op::Split;
      Shape known = program_.typeOf(instruction.outputs[i]).shape;
      for (size_t axis = 0; axis < std::min(known.size(), types[i].shape.size()); ++axis) {
        known[axis] = std::max(known[axis], types[i].shape[axis]);
      }
      setShape(instruction.outputs[i], known, isAlike ? derived : Sizes());
    }
    std::optional<Sizes>& contents = factsOf(instruction.outputs[0]).contents;
    if (!contents) return;
    std::optional<Sizes> found = resultContents(instruction, attributes);
    if (found && found->size() == contents->size()) contents = std::move(found);
  } catch (const Error&) {
    // The sizes do not fit, which running the instruction will report.
    for (const ValueId id : instruction.outputs) setShape(id, program_.typeOf(id).shape, {});
  }
}

Sizes SymbolicSizes::reshaped(const Instruction& instruction) {
  Sizes shape = attributeOf(instruction, "shape").value_or(Sizes());
  const auto rest = std::ranges::find(shape, Size{-1});
  if (rest == shape.end()) return shape;
  *rest = {1};
  *rest = exactQuotient(countOf(instruction.inputs[0]), algebra_.product(shape)).value_or(Size{-1});
  return shape;
}

/// For an op that changes only the axes which it names.
Sizes SymbolicSizes::alongAxes(const Instruction& instruction, const Attributes& attributes) {
  Sizes shape = shapeOf(instruction.inputs[0]);
  const int rank = static_cast<int>(shape.size());
  const int resultRank = program_.typeOf(instruction.outputs[0]).rank();
  Ints axes = attributes.has("axis") ? Ints{attributes.integer("axis")} : attributes.ints("axes");
  if (std::ranges::count(axes, kUnknown) > 0) return {};
  axes = attributes.has("keep_dims") && axes.empty() ? allAxes(rank)
                                                     : normalizeAxes(axes, std::max({rank, resultRank, 1}));
  std::ranges::sort(axes);
  if (resultRank < rank) std::ranges::reverse(axes);
  for (const int64_t axis : axes) {
    if (resultRank > rank) {
      shape.insert(shape.begin() + axis, {1});
    } else if (resultRank < rank) {
      shape.erase(shape.begin() + axis);
    } else if (rank > 0) {
      shape[axis] = {instruction.op == Op::Concat ? 0 : -1};
      if (instruction.op != Op::Concat) continue;
      for (const ValueId part : instruction.inputs)
        shape[axis] = algebra_.plus(shape[axis], shapeOf(part)[axis]);
    }
  }
  return shape;
}

Sizes SymbolicSizes::resultShape(const Instruction& instruction, const Attributes& attributes) {
  const ValueIds& in = instruction.inputs;
  if (instruction.op == Op::Iota) return attributeOf(instruction, "count").value_or(Sizes());
  if (in.empty()) return {};
  Sizes shape = shapeOf(in[0]);
  const int rank = static_cast<int>(shape.size());
  switch (instruction.op) {
    using enum Op;
    case Reshape:
      return reshaped(instruction);
    case Expand: {
      std::optional<Sizes> wanted = attributeOf(instruction, "shape");
      if (!wanted) return {};
      for (Size& size : *wanted)
        size = size.is(-1) ? Size{1} : algebra_.isDimension(size) ? size : algebra_.unknown(true);
      return algebra_.broadcast(shape, *wanted);
    }
    case Flatten: {
      if (rank == 0) return {};
      const auto first = shape.begin() + normalizeAxis(attributes.integer("first"), rank);
      const auto end = shape.begin() + normalizeAxis(attributes.integer("last"), rank) + 1;
      *first = algebra_.product({first, end});
      shape.erase(first + 1, end);
      return shape;
    }
    case Transpose: {
      Sizes result;
      for (const int64_t axis : attributes.ints("order")) result.push_back(shape[axis]);
      return result;
    }
    case MatMul: {
      const Sizes right = shapeOf(in[1]);
      Sizes result = algebra_.broadcast(allButLast(shape, 2), allButLast(right, 2));
      result.push_back(shape.end()[attributes.flag("transpose_a") ? -1 : -2]);
      result.push_back(right.end()[attributes.flag("transpose_b") ? -2 : -1]);
      return result;
    }
    case Attention: {
      if (rank < 4 || shapeOf(in[1]).size() != shape.size() || shapeOf(in[2]).size() != shape.size())
        return {};
      Sizes result = allButLast(shape, 3);
      for (const ValueId other : {in[1], in[2]})
        result = algebra_.broadcast(result, allButLast(shapeOf(other), 3));
      result.insert(result.end(), {Size{-1}, shape.end()[-2], shapeOf(in[2]).back()});
      return result;
    }
    case Take: {
      const Sizes indices = shapeOf(in[1]);
      const auto place = shape.erase(shape.begin() + normalizeAxis(attributes.integer("axis"), rank));
      shape.insert(place, indices.begin(), indices.end());
      return shape;
    }
    case Gather:
      return shapeOf(in[1]);
    case Conv:
    case ConvInputGradient:
    case MaxPool:
    case AveragePool:
      std::fill(shape.begin() + 1, shape.end(), Size{-1});
      return shape;
    case Squeeze:
    case Unsqueeze:
    case Slice:
    case Pad:
    case Concat:
    case Split:
    case Resize:
    case ArgMax:
    case ArgSort:
    case Sum:
    case Prod:
    case Max:
    case Min:
    case Mean:
    case Variance:
      return alongAxes(instruction, attributes);
    case Softmax:
    case LogSoftmax:
    case BatchNorm:
    case Standardize:
    case GroupNorm:
    case Activation:
    case Dropout:
    case Rotary:
    case Cumulative:
    case Triangle:
    case Roll:
    case PutSlice:
    case Scatter:
    case IndexPut:
    case CheckIndex:
    case StopGradient:
    case Require:
    case BitCast:
      return shape;
    default:
      if (infoOf(instruction.op).opClass != OpClass::Elementwise) return {};
      for (const ValueId id : in) shape = algebra_.broadcast(shape, shapeOf(id));
      return shape;
  }
}

std::optional<Sizes> SymbolicSizes::resultContents(const Instruction& instruction,
                                                   const Attributes& attributes) {
  if (instruction.op == Op::ShapeOf) return shapeOf(instruction.inputs[0]);
  std::vector<Sizes> operands;
  for (size_t i = 0; i + instruction.attributes.operandCount() < instruction.inputs.size(); ++i) {
    const std::optional<Sizes>& contents = factsOf(instruction.inputs[i]).contents;
    if (!contents) return {};
    operands.push_back(*contents);
  }
  return algebra_.resultOf(instruction.op, attributes, operands, knownTypeOf(instruction.outputs[0]));
}

}  // namespace lz
