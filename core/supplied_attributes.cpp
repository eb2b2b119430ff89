#include "core/supplied_attributes.hpp"

#include <algorithm>

#include "core/message.hpp"

namespace lz {

Attributes supplyAttributes(const Attributes& attributes, std::span<const Type* const> operands,
                            const std::function<Tensor(int)>& contentsOf) {
  if (attributes.operandCount() == 0) return attributes;
  const int64_t first = std::ssize(operands) - attributes.operandCount();
  std::vector<Attribute> list(attributes.all().begin(), attributes.all().end());
  std::vector<std::string> spent;
  for (Attribute& attribute : list) {
    const auto* source = std::get_if<FromOperand>(&attribute.value);
    if (source == nullptr) continue;
    if (first < 0 || source->index < first || source->index >= std::ssize(operands)) {
      fail("\"", attribute.name, "\" comes from operand ", source->index, ", which is not among the last");
    }
    const Type& type = *operands[source->index];
    if (isFloating(type.dtype) && type.rank() == 0) {
      const Tensor number = contentsOf(source->index);
      attribute.value = number ? AttributeValue(number.item<double>()) : AttributeValue(kUnknown);
      continue;
    }
    if (!isInteger(type.dtype) || type.rank() > 1 || !isFixed(type.shape) || type.count() > kAnyCount) {
      fail<TypeError>("\"", attribute.name, "\" must be an integer or a vector of them, but is ", type);
    }
    const Tensor contents = contentsOf(source->index);
    Ints values = contents ? contents.toVector<int64_t>() : Ints(type.count(), kUnknown);
    const std::string& known = spent.emplace_back(knownPartOf(attribute.name));
    if (!contents && attributes.has(known) && attributes.ints(known).size() == values.size()) {
      values = attributes.ints(known);
    }
    if (contents && std::count(values.begin(), values.end(), kUnknown) > 0) {
      fail<ShapeError>("\"", attribute.name, "\" holds ", kUnknown, ", which is out of range");
    }
    attribute.value = type.rank() == 0 ? AttributeValue(values[0]) : AttributeValue(values);
  }
  std::erase_if(list,
                [&](const Attribute& each) { return std::count(spent.begin(), spent.end(), each.name) > 0; });
  return Attributes(std::move(list));
}

bool isUnknown(const Attributes& attributes, std::string_view name) {
  const auto* integer = std::get_if<int64_t>(attributes.find(name));
  return integer != nullptr && *integer == kUnknown;
}

std::string knownPartOf(std::string_view name) { return message(name, "_known"); }

}  // namespace lz
