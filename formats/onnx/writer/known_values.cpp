// Runs the shape rules, and the few ops that sizes pass through, on partly known integers.
#include "formats/onnx/writer/known_values.hpp"

#include <algorithm>

#include "core/ops/slicing.hpp"
#include "core/supplied_attributes.hpp"

namespace lz::onnx_writer {
namespace {

/// Long enough for the entries of an index, which has four numbers for each axis.
constexpr int64_t kMostElements = int64_t{8} * kMaxRank;

bool isFollowed(const Type& type) {
  return (type.dtype == DType::Int64 || type.dtype == DType::Bool) && type.rank() <= 1 &&
         isFixed(type.shape) && type.count() <= kMostElements;
}

/// Only on numbers that could be sizes, whose products cannot overflow.
int64_t combine(Op op, int64_t a, int64_t b) {
  constexpr int64_t kLargest = int64_t{1} << 31;
  if (std::min(a, b) < -kLargest || std::max(a, b) > kLargest) return kUnknown;
  switch (op) {
    case Op::Add:
      return a + b;
    case Op::Subtract:
      return a - b;
    case Op::Multiply:
      return a * b;
    case Op::Divide:
    case Op::FloorDivide:
      return a >= 0 && b > 0 ? a / b : kUnknown;
    case Op::Remainder:
      return b > 0 ? (a % b + b) % b : kUnknown;
    case Op::Maximum:
      return std::max(a, b);
    case Op::Equal:
      return a == b ? 1 : 0;
    case Op::Less:
      return a < b ? 1 : 0;
    default:
      return kUnknown;
  }
}

Ints elementsOf(const Known& value) { return value.elements.value_or(Ints(value.type.count(), kUnknown)); }

std::optional<Ints> elementsOfResult(Op op, const Attributes& attributes, std::span<const Known> in,
                                     const Type& result) {
  Ints elements;
  if (op == Op::ShapeOf) {
    elements = in[0].type.shape;
    std::replace(elements.begin(), elements.end(), kFree, kUnknown);
    return elements;
  }
  const auto isShort = [](const Known& each) { return isFollowed(each.type); };
  if (in.empty() || !std::all_of(in.begin(), in.end(), isShort)) return {};
  Ints first = elementsOf(in[0]);
  if (infoOf(op).opClass == OpClass::View) return first;
  if (op == Op::Concat) {
    for (const Known& part : in) {
      for (const int64_t element : elementsOf(part)) elements.push_back(element);
    }
  } else if (op == Op::Slice && result.rank() == 1) {
    const Progression kept = resolveSlices(attributes, in[0].type.shape)[0];
    for (int64_t i = 0; i < kept.count; ++i) elements.push_back(first[kept.first + i * kept.step]);
  } else if (op == Op::Take) {
    const int64_t size = std::ssize(first);
    for (const int64_t at : elementsOf(in[1])) {
      elements.push_back(at >= -size && at < size ? first[(at + size) % size] : kUnknown);
    }
  } else if (in.size() == 2 && in[0].type.dtype == DType::Int64) {
    const Ints second = elementsOf(in[1]);
    for (int64_t i = 0; i < result.count() && !first.empty() && !second.empty(); ++i) {
      elements.push_back(combine(op, first[i % std::ssize(first)], second[i % std::ssize(second)]));
    }
  }
  return std::ssize(elements) == result.count() ? std::optional(elements) : std::nullopt;
}

}  // namespace

bool hasUnknown(const AttributeValue& value) {
  if (const auto* list = std::get_if<Ints>(&value))
    return std::count(list->begin(), list->end(), kUnknown) > 0;
  return value == AttributeValue(kUnknown);
}

bool Known::isComplete() const { return elements && !hasUnknown(*elements); }

Known knownOf(const Tensor& constant) {
  if (!isFollowed(constant.type())) return {constant.type()};
  return {constant.type(), constant.toVector<int64_t>()};
}

Attributes withKnownOperands(const Attributes& attributes, std::span<const Known> operands) {
  std::vector<Attribute> list(attributes.all().begin(), attributes.all().end());
  for (Attribute& attribute : list) {
    const auto* source = std::get_if<FromOperand>(&attribute.value);
    if (source == nullptr) continue;
    const Known& operand = operands[source->index];
    Ints elements = elementsOf(operand);
    if (const std::string hint = knownPartOf(attribute.name); attributes.has(hint)) {
      const Ints& known = attributes.ints(hint);
      for (size_t i = 0; known.size() == elements.size() && i < known.size(); ++i) {
        if (elements[i] == kUnknown) elements[i] = known[i];
      }
    }
    attribute.value = operand.type.rank() == 0 ? AttributeValue(elements[0]) : AttributeValue(elements);
  }
  return Attributes(std::move(list));
}

std::vector<Known> knownResults(Op op, const Attributes& attributes, std::span<const Known> inputs) {
  std::vector<const Type*> types;
  for (const Known& input : inputs) types.push_back(&input.type);
  std::vector<Known> results;
  for (Type& type : inferTypes(op, attributes, types)) results.push_back({std::move(type)});
  if (results.size() == 1 && isFollowed(results[0].type)) {
    results[0].elements = elementsOfResult(op, attributes, inputs, results[0].type);
  }
  return results;
}

}  // namespace lz::onnx_writer
