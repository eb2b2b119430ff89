// Finds a call's arguments, and gives them in the forms that the op functions take.
#include "formats/torch/call.hpp"

#include <algorithm>
#include <array>

#include "core/message.hpp"
#include "core/shape_math.hpp"
#include "express/apply.hpp"
#include "formats/import/sized_ops.hpp"
#include "lazulite/ops/creation.hpp"
#include "lazulite/ops/elementwise.hpp"

namespace lz::torch_reader {
namespace {

int64_t wholeNumberOf(const Value& value) {
  const Scalar number = value.known();
  if (isFloating(number.dtype())) fail<TypeError>("an integer is needed, not ", number.real());
  return number.integer();
}

int categoryOf(DType dtype) { return isFloating(dtype) ? 2 : isInteger(dtype) ? 1 : 0; }

}  // namespace

const Value& Call::operator[](Key key) const {
  static const Value kNone;
  const std::vector<std::string>& all = node->argumentNames;
  const size_t at = key.position >= 0 ? key.position : std::ranges::find(all, key.name) - all.begin();
  return at < arguments.size() ? arguments[at] : kNone;
}

bool Call::has(Key key) const { return (*this)[key].tag != Tag::None; }

bool Call::names(std::string_view name) const { return std::ranges::count(node->argumentNames, name) > 0; }

VARP Call::tensor(Key key) const {
  const Value& value = (*this)[key];
  if (value.tag == Tag::List) fail<TypeError>("a tensor is needed, not ", value.description());
  return value.variable();
}

VARPS Call::tensors(Key key) const {
  VARPS all;
  for (const Value& item : (*this)[key].items()) all.push_back(item.variable());
  return all;
}

VARP Call::as(Key key, DType dtype) const {
  const Value& value = (*this)[key];
  return value.tag == Tag::Number ? literal(Tensor::scalar(value.number, dtype)) : cast(tensor(key), dtype);
}

int64_t Call::integer(Key key, std::optional<int64_t> fallback) const {
  return fallback && !has(key) ? *fallback : wholeNumberOf((*this)[key]);
}

double Call::real(Key key, std::optional<double> fallback) const {
  return fallback && !has(key) ? *fallback : (*this)[key].known().real();
}

Ints Call::ints(Key key, const Ints& fallback) const {
  if (!has(key)) return fallback;
  if ((*this)[key].tag != Tag::List) return {integer(key)};
  Ints values;
  for (const Value& item : (*this)[key].items()) values.push_back(wholeNumberOf(item));
  return values.empty() ? fallback : values;
}

std::string Call::text(Key key, std::string_view fallback) const {
  if (!has(key)) return std::string(fallback);
  if ((*this)[key].tag != Tag::Text) fail<TypeError>("text is needed, not ", (*this)[key].description());
  return (*this)[key].text;
}

int Call::axis(Key key, std::optional<int64_t> fallback) const {
  return normalizeAxis(integer(key, fallback), std::max(self().rank(), 1));
}

DType Call::dtype(DType fallback) const { return has("dtype") ? dtypeOfCode(integer("dtype")) : fallback; }

VARP Call::size(Key key, std::optional<int64_t> fallback) const {
  return fallback && !has(key) ? scalar(*fallback) : asScalar(as(key, DType::Int64));
}

VARP Call::sizes(Key key) const {
  const Value& value = (*this)[key];
  if (value.tag != Tag::List) return SizePart(tensor(key)).vector;
  const Values& items = value.items();
  if (std::ranges::all_of(items, [](const Value& item) { return item.tag == Tag::Number; }))
    return integers(ints(key));
  SizeParts parts;
  for (const Value& item : items)
    parts.push_back(item.tag == Tag::Number ? SizePart(wholeNumberOf(item)) : SizePart(item.variable()));
  return joined(parts);
}

Call Call::on(const VARP& first) const {
  Call other = *this;
  other.arguments.at(0) = first;
  return other;
}

DType resultDType(const Values& operands) {
  std::array<std::optional<DType>, 3> byStanding;
  for (const Value& operand : operands) {
    const VARP variable = operand.variable();
    const bool isNumber = operand.isNumeric();
    const DType dtype = isNumber && isFloating(variable.dtype()) ? DType::Float32 : variable.dtype();
    std::optional<DType>& held = byStanding.at(isNumber ? 2 : variable.rank() == 0 ? 1 : 0);
    held = promote(held.value_or(dtype), dtype);
  }
  std::optional<DType> result;
  for (const std::optional<DType>& dtype : byStanding) {
    if (dtype && (!result || categoryOf(*dtype) > categoryOf(*result))) result = dtype;
  }
  return result.value_or(DType::Float32);
}

}  // namespace lz::torch_reader
