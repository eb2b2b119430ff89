// Sorts a call's arguments into the inputs and the attributes of a ForeignNode.
#include "formats/torch/foreign_node.hpp"

#include <algorithm>

#include "core/message.hpp"
#include "formats/import/known_values.hpp"

namespace lz::torch_reader {
namespace {

bool isSetting(const Value& value) { return value.tag == Tag::Number || value.tag == Tag::Text; }

bool isReal(const Value& value) { return isFloating(value.number.dtype()); }

ForeignAttribute attributeOf(const Value& value) {
  if (value.tag == Tag::Text) return value.text;
  if (value.tag == Tag::Number)
    return isReal(value) ? ForeignAttribute(value.number.real()) : ForeignAttribute(value.number.integer());
  Ints integers;
  std::vector<double> reals;
  std::vector<std::string> texts;
  for (const Value& item : value.items()) {
    integers.push_back(item.number.integer());
    reals.push_back(item.number.real());
    if (item.tag == Tag::Text) texts.push_back(item.text);
  }
  if (!texts.empty()) return texts;
  return std::ranges::any_of(value.items(), isReal) ? ForeignAttribute(reals) : ForeignAttribute(integers);
}

}  // namespace

Value runUserConverter(const Converter& converter, const Call& call) {
  const std::vector<Argument>& outputs = call.node->outputs;
  const bool givesList = outputs.size() == 1 && outputs[0].isList;
  const size_t count = givesList ? outputs[0].items.size() : outputs.size();
  ForeignNode node{.name = call.node->name, .op = call.node->op, .outputCount = static_cast<int>(count)};
  for (size_t i = 0; i < call.arguments.size(); ++i) {
    const Value& argument = call.arguments[i];
    const Values parts = argument.tag == Tag::List ? argument.items() : Values{argument};
    if (std::ranges::all_of(parts, isSetting)) {
      node.attributes[call.node->argumentNames[i]] = attributeOf(argument);
      continue;
    }
    for (const Value& part : parts) {
      node.inputs.push_back(part.tag == Tag::None ? VARP() : part.variable());
      node.constants.push_back(part.tag == Tag::None ? Tensor() : knownContents(node.inputs.back()));
    }
  }
  const VARPS results = converter(node);
  for (size_t i = 0; i < count; ++i) {
    if (i >= results.size() || !results[i]) fail("its converter did not give output ", i);
  }
  return results.size() == 1 && !givesList ? Value(results[0]) : Value(results);
}

}  // namespace lz::torch_reader
