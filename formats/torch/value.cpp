// Makes, reads and copies the values of a PyTorch graph.
#include "formats/torch/value.hpp"

#include <algorithm>
#include <array>
#include <atomic>

#include "core/message.hpp"
#include "express/apply.hpp"
#include "formats/import/known_values.hpp"
#include "formats/import/sized_ops.hpp"
#include "lazulite/ops/elementwise.hpp"

namespace lz::torch_reader {
namespace {

constexpr int kMostContainerDepth = 8;

constexpr std::pair<int64_t, DType> kDTypeCodes[] = {
    {0, DType::UInt8},   {1, DType::Int8},    {2, DType::Int16},   {3, DType::Int32}, {4, DType::Int64},
    {5, DType::Float16}, {6, DType::Float32}, {7, DType::Float64}, {11, DType::Bool}, {15, DType::BFloat16},
    {27, DType::UInt16}, {28, DType::UInt32}, {29, DType::UInt64}};

DType pythonDType(DType dtype) {
  return isFloating(dtype) ? DType::Float64 : isInteger(dtype) ? DType::Int64 : DType::Bool;
}

uint64_t nextSerial() {
  static std::atomic<uint64_t> count;
  return ++count;
}

}  // namespace

Object::Object() : serial(nextSerial()) {}

const VARP& Object::current() {
  std::vector<Object*> chain;
  for (Object* at = this; at->view; at = at->view->base.get()) chain.push_back(at);
  for (auto at = chain.rbegin(); at != chain.rend(); ++at) {
    std::optional<View>& link = (*at)->view;
    if (!link || link->seen.isSame(link->base->tensor)) continue;
    (*at)->tensor = link->take(link->base->tensor);
    link->seen = link->base->tensor;
  }
  return tensor;
}

Value::Value(const VARP& tensor) {
  if (!tensor) return;
  tag = Tag::Tensor;
  object = std::make_shared<Object>();
  object->tensor = tensor;
}

Value::Value(const VARPS& tensors) : Value(ofItems(Values(tensors.begin(), tensors.end()))) {}

Value Value::ofNumber(Scalar number) {
  Value value(Tag::Number);
  value.number = number;
  return value;
}

Value Value::ofNumber(const VARP& variable) {
  const VARP held = folded(cast(asScalar(variable), pythonDType(variable.dtype())));
  if (held.kind() == Kind::Value || held.kind() == Kind::Constant) {
    if (isFloating(held.dtype())) return ofNumber(held.item<double>());
    return isInteger(held.dtype()) ? ofNumber(held.item<int64_t>()) : ofNumber(held.item<bool>());
  }
  Value value(Tag::Symbol);
  value.symbol = held;
  return value;
}

Value Value::ofText(std::string text) {
  Value value(Tag::Text);
  value.text = std::move(text);
  return value;
}

Value Value::ofItems(Values items, Tag tag) {
  Value value(tag);
  value.object = std::make_shared<Object>();
  for (const Value& item : items) {
    if (item.object && item.tag != Tag::Tensor)
      value.object->depth = std::max(value.object->depth, item.object->depth + 1);
  }
  requireContainerDepth(value.object->depth);
  value.object->items = std::move(items);
  return value;
}

Value Value::ofStack(const VARP& stacked) {
  Value value(stacked);
  value.tag = Tag::List;
  return value;
}

bool Value::isStack() const { return tag == Tag::List && object->tensor; }

VARP Value::variable() const {
  if (tag == Tag::Tensor || isStack()) return object->current();
  if (tag == Tag::Symbol) return symbol;
  if (tag != Tag::Number) fail<TypeError>("a tensor or a number is needed, not ", description());
  return literal(Tensor::scalar(number, pythonDType(number.dtype())));
}

const Values& Value::items() const {
  if ((tag != Tag::List && tag != Tag::Dictionary) || isStack())
    fail<TypeError>("a list of a known length is needed, not ", description());
  return object->items;
}

Scalar Value::known() const {
  if (tag == Tag::Number) return number;
  // Traced code hands over some numbers as tensors.
  const Value held = tag == Tag::Tensor && variable().rank() == 0 ? ofNumber(variable()) : *this;
  if (held.tag != Tag::Number) fail<TypeError>("a fixed number is needed, not ", held.description());
  return held.number;
}

bool Value::isSameConstant(const Value& other) const {
  if (tag != other.tag) return false;
  if (tag == Tag::Number) return number.real() == other.number.real();
  return tag == Tag::None || (tag == Tag::Text && text == other.text);
}

// NOLINTNEXTLINE(misc-no-recursion): at most kMostContainerDepth deep
Value Value::copy(int depth) const {
  requireContainerDepth(depth);
  if (!object) return *this;
  if (object->tensor) return isStack() ? ofStack(variable()) : Value(variable());
  Values copies;
  for (const Value& item : items()) copies.push_back(item.copy(depth + 1));
  return ofItems(std::move(copies), tag);
}

std::string_view Value::description() const {
  constexpr std::array<std::string_view, 10> kByTag = {
      "None",   "a tensor",     "a number", "a number that depends on the inputs", "text",
      "a list", "a dictionary", "a graph",  "a variable that was never set",       "an unsupported value"};
  return isStack() ? "a list whose length depends on the inputs" : kByTag.at(static_cast<size_t>(tag));
}

void requireContainerDepth(int depth) {
  if (depth > kMostContainerDepth)
    fail<FileError>("lists and tuples nest deeper than the limit of ", kMostContainerDepth);
}

DType dtypeOfCode(int64_t code) {
  for (const auto& [each, dtype] : kDTypeCodes) {
    if (each == code) return dtype;
  }
  fail<TypeError>("complex, quantised and 8-bit floating-point dtypes are not supported");
}

int64_t codeOfDType(DType dtype) {
  return std::ranges::find(kDTypeCodes, dtype, &std::pair<int64_t, DType>::second)->first;
}

}  // namespace lz::torch_reader
