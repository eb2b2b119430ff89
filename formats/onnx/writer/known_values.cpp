// Runs the shape rules and the algebra of sizes on one step at a time.
#include "formats/onnx/writer/known_values.hpp"

#include <algorithm>

#include "core/supplied_attributes.hpp"
#include "express/import/size_algebra.hpp"

namespace lz::onnx_writer {
namespace {

/// Long enough for the entries of an index, which has four numbers for each axis.
constexpr int64_t kMostElements = int64_t{8} * kMaxRank;

bool isFollowed(const Type& type) { return type.dtype != DType::Int32 && holdsSizes(type, kMostElements); }

Ints elementsOf(const Known& value) { return value.elements.value_or(Ints(value.type.count(), kUnknown)); }

std::optional<Ints> elementsOfResult(Op op, const Attributes& attributes, std::span<const Known> in,
                                     const Type& result) {
  SizeAlgebra algebra;
  if (op == Op::ShapeOf) return numbersOf(algebra.sizesOf(in[0].type.shape, kFree), kUnknown);
  std::vector<Sizes> operands;
  for (const Known& operand : in) {
    if (!isFollowed(operand.type)) return {};
    operands.push_back(algebra.sizesOf(elementsOf(operand), kUnknown));
  }
  const std::optional<Sizes> elements = algebra.resultOf(op, attributes, operands, result);
  return elements ? std::optional(numbersOf(*elements, kUnknown)) : std::nullopt;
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
