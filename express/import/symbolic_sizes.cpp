#include "express/import/symbolic_sizes.hpp"

#include <algorithm>
#include <iterator>

#include "core/ops/slicing.hpp"
#include "core/shape_math.hpp"
#include "lazulite/error.hpp"

namespace lz {
namespace {

constexpr int64_t kLongestVector = 32;
constexpr size_t kMostUnknowns = 16;

bool holdsSizes(DType dtype, const Shape& shape) {
  return (dtype == DType::Int64 || dtype == DType::Bool) && shape.size() <= 1 && isFixed(shape) &&
         elementCount(shape) <= kLongestVector;
}

Sizes sizesOf(const Ints& numbers) {
  Sizes sizes;
  for (const int64_t number : numbers) sizes.push_back({number});
  return sizes;
}

Ints numbersOf(const Sizes& sizes, int64_t inPlaceOfUnknown) {
  Ints numbers;
  for (const Size& size : sizes) numbers.push_back(size.isKnown() ? size.factor : inPlaceOfUnknown);
  return numbers;
}

std::optional<Size> exactQuotient(const Size& a, const Size& b) {
  if (b.factor <= 0 || a.factor % b.factor != 0 || !std::ranges::includes(a.unknowns, b.unknowns)) return {};
  Size quotient{a.factor / b.factor};
  std::ranges::set_difference(a.unknowns, b.unknowns, std::back_inserter(quotient.unknowns));
  return quotient;
}

Sizes allButLast(Sizes sizes, size_t count) {
  sizes.resize(sizes.size() - count);
  return sizes;
}

}  // namespace

Size SymbolicSizes::unknown(bool isDimension) {
  dimensions_.push_back(isDimension);
  return {1, {static_cast<int>(dimensions_.size() - 1)}};
}

Size SymbolicSizes::unknownResult(Op op, const Size& a, const Size& b, bool isDimension) {
  const auto [entry, isNew] = results_.try_emplace({op, a, b});
  if (isNew) entry->second = unknown(isDimension);
  return entry->second;
}

bool SymbolicSizes::isDimension(const Size& size) const {
  return size.factor >= 0 && std::ranges::all_of(size.unknowns, [&](int each) { return dimensions_[each]; });
}

Size SymbolicSizes::plus(const Size& a, const Size& b) {
  if (a.is(0) || b.is(0)) return a.is(0) ? b : a;
  Size sum = a;
  if (a.unknowns == b.unknowns && !__builtin_add_overflow(a.factor, b.factor, &sum.factor)) {
    return sum.factor == 0 ? Size{0} : sum;
  }
  return unknownResult(Op::Add, std::min(a, b), std::max(a, b), isDimension(a) && isDimension(b));
}

Size SymbolicSizes::product(const Sizes& sizes) {
  Size result;
  for (const Size& size : sizes) {
    if (size.is(0)) return {0};
    for (const int each : size.unknowns) result.unknowns.push_back(each);
    if (__builtin_mul_overflow(result.factor, size.factor, &result.factor) ||
        result.unknowns.size() > kMostUnknowns) {
      return unknown(false);
    }
  }
  std::ranges::sort(result.unknowns);
  return result;
}

Size SymbolicSizes::broadcast(const Size& a, const Size& b) {
  if (a == b || b.is(1) || (a.isKnown() && !a.is(1))) return a;
  if (a.is(1) || b.isKnown()) return b;
  const auto sources = [&](const Size& size) {
    const auto found = broadcastFrom_.find(size);
    return found == broadcastFrom_.end() ? std::set{size} : found->second;
  };
  std::set<Size> all = sources(a);
  if (std::ranges::includes(all, sources(b))) return a;
  if (std::ranges::includes(sources(b), all)) return b;
  all.merge(sources(b));
  Size result = unknownResult(Op::Expand, std::min(a, b), std::max(a, b), true);
  if (all.size() <= kMostUnknowns) broadcastFrom_[result] = std::move(all);
  return result;
}

Sizes SymbolicSizes::broadcast(Sizes a, Sizes b) {
  if (a.size() < b.size()) std::swap(a, b);
  for (int64_t i = 1; i <= std::ssize(b); ++i) a.end()[-i] = broadcast(a.end()[-i], b.end()[-i]);
  return a;
}

SymbolicSizes::Facts& SymbolicSizes::factsOf(ValueId id) {
  Facts& facts = facts_[id];
  if (facts.isSet) return facts;
  const Value& value = program_.values[id];
  setShape(id, value.type.shape, {});
  if (value.constant && facts.contents) facts.contents = sizesOf(value.constant.toVector<int64_t>());
  return facts;
}

void SymbolicSizes::setShape(ValueId id, const Shape& known, const Sizes& derived) {
  Facts& facts = facts_[id] = {.isSet = true, .shape = sizesOf(known)};
  for (size_t axis = 0; axis < known.size(); ++axis) {
    if (known[axis] != kFree) continue;
    const bool isDerived = derived.size() == known.size() && isDimension(derived[axis]);
    facts.shape[axis] = isDerived ? derived[axis] : unknown(true);
  }
  const Shape shape = numbersOf(facts.shape, kFree);
  if (!holdsSizes(program_.typeOf(id).dtype, shape)) return;
  facts.contents.emplace();
  for (int64_t i = elementCount(shape); i > 0; --i) facts.contents->push_back(unknown(false));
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
  if (const auto* list = std::get_if<Ints>(value)) return sizesOf(*list);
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
  for (const ValueId id : instruction.inputs)
    operands.push_back({program_.typeOf(id).dtype, knownShapeOf(id)});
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
  *rest = exactQuotient(countOf(instruction.inputs[0]), product(shape)).value_or(Size{-1});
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
      for (const ValueId part : instruction.inputs) shape[axis] = plus(shape[axis], shapeOf(part)[axis]);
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
      for (Size& size : *wanted) size = size.is(-1) ? Size{1} : isDimension(size) ? size : unknown(true);
      return broadcast(shape, *wanted);
    }
    case Flatten: {
      if (rank == 0) return {};
      const auto first = shape.begin() + normalizeAxis(attributes.integer("first"), rank);
      const auto end = shape.begin() + normalizeAxis(attributes.integer("last"), rank) + 1;
      *first = product({first, end});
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
      Sizes result = broadcast(allButLast(shape, 2), allButLast(right, 2));
      result.push_back(shape.end()[attributes.flag("transpose_a") ? -1 : -2]);
      result.push_back(right.end()[attributes.flag("transpose_b") ? -2 : -1]);
      return result;
    }
    case Attention: {
      if (rank < 4 || shapeOf(in[1]).size() != shape.size() || shapeOf(in[2]).size() != shape.size())
        return {};
      Sizes result = allButLast(shape, 3);
      for (const ValueId other : {in[1], in[2]}) result = broadcast(result, allButLast(shapeOf(other), 3));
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
      for (const ValueId id : in) shape = broadcast(shape, shapeOf(id));
      return shape;
  }
}

Size SymbolicSizes::elementResult(const Instruction& instruction, const Sizes& operands) {
  const Size& a = operands.front();
  const Size& b = operands.back();
  const bool bothDimensions = isDimension(a) && isDimension(b);
  const bool givesBool = program_.typeOf(instruction.outputs[0]).dtype == DType::Bool;
  switch (instruction.op) {
    using enum Op;
    case Expand:
      return a;
    case Cast:
      return givesBool ? unknown(true) : a;
    case Add:
      return givesBool ? unknown(true) : plus(a, b);
    case Subtract:
      return plus(a, product({b, Size{-1}}));
    case Multiply:
      return product(operands);
    case Divide:
    case FloorDivide:
      if (const std::optional<Size> exact = exactQuotient(a, b); exact && b.isKnown()) return *exact;
      return unknownResult(instruction.op, a, b, bothDimensions);
    case Equal:
      if (a == b || (a.isKnown() && b.isKnown())) return {a == b ? 1 : 0};
      if (isDimension(a) && b.isKnown() && b.factor < 0) return {0};
      return unknownResult(Equal, a, b, true);
    case Where:
      if (a.isKnown()) return a.factor != 0 ? operands[1] : b;
      return operands[1] == b ? b : unknown(isDimension(operands[1]) && isDimension(b));
    default:
      return unknown(false);
  }
}

std::optional<Sizes> SymbolicSizes::resultContents(const Instruction& instruction,
                                                   const Attributes& attributes) {
  if (instruction.op == Op::ShapeOf) return shapeOf(instruction.inputs[0]);
  std::vector<Sizes> in;
  for (size_t i = 0; i + instruction.attributes.operandCount() < instruction.inputs.size(); ++i) {
    const std::optional<Sizes>& contents = factsOf(instruction.inputs[i]).contents;
    if (!contents) return {};
    in.push_back(*contents);
  }
  const OpClass opClass = infoOf(instruction.op).opClass;
  const int64_t count = countOf(instruction.outputs[0]).factor;
  Sizes result;
  if (opClass == OpClass::View) return in[0];
  if (instruction.op == Op::Prod) return Sizes{product(in[0])};
  if (instruction.op == Op::Concat || instruction.op == Op::Stack) {
    for (const Sizes& part : in) result.insert(result.end(), part.begin(), part.end());
  } else if (instruction.op == Op::Take) {
    const int64_t length = std::ssize(in[0]);
    for (const Size& index : in[1]) {
      if (!index.isKnown() || index.factor >= length ||
          index.factor < (attributes.flag("no_wrap") ? 0 : -length))
        return {};
      result.push_back(in[0][(index.factor + length) % length]);
    }
  } else if (instruction.op == Op::Slice) {
    for (const Progression& kept : resolveSlices(attributes, knownShapeOf(instruction.inputs[0]))) {
      for (int64_t i = 0; i < kept.count; ++i) result.push_back(in[0][kept.first + i * kept.step]);
    }
  } else if (opClass == OpClass::Elementwise) {
    for (int64_t i = 0; i < count; ++i) {
      Sizes operands;
      for (const Sizes& each : in) operands.push_back(each[each.size() == 1 ? 0 : i]);
      result.push_back(elementResult(instruction, operands));
    }
  }
  return result;
}

}  // namespace lz
