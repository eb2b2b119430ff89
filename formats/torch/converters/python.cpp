// Converters of Python's operators and functions on numbers, text and lists.
#include <algorithm>
#include <functional>

#include <bit>

#include "formats/torch/converter_table.hpp"
#include "formats/torch/converters/containers.hpp"

namespace lz::torch_reader {
namespace {

template <ConverterRow::Binary Function>
Value arithmetic(const Call& n) {
  return Value::ofNumber(Function(n.tensor(0), n.tensor(1)));
}

template <ConverterRow::Unary Function>
Value ofReal(const Call& n) {
  return Value::ofNumber(Function(n.as(0, DType::Float64)));
}

template <ConverterRow::Unary Function>
Value rounded(const Call& n) {
  return isFloating(n.self().dtype()) ? Value::ofNumber(cast(Function(n.self()), DType::Int64)) : n[0];
}

template <typename Known, ConverterRow::Binary Function>
Value compared(const Call& n) {
  if (n[0].tag != Tag::Number || n[1].tag != Tag::Number) return arithmetic<Function>(n);
  return Value::ofNumber(Known()(n.real(0), n.real(1)));
}

Value negation(const Value& truth) {
  if (truth.tag == Tag::Number) return Value::ofNumber(truth.number.real() == 0);
  return Value::ofNumber(logicalNot(truth.variable()));
}

/// "and" if `decisive` is false, and "or" if it is true. One known side can settle it.
Value connected(const Value& a, const Value& b, bool decisive) {
  for (const auto& [known, other] : {std::pair(&a, &b), std::pair(&b, &a)}) {
    if (known->tag == Tag::Number && known->number.dtype() == DType::Bool)
      return (known->number.integer() != 0) == decisive ? *known : *other;
  }
  return Value::ofNumber((decisive ? bitwiseOr : bitwiseAnd)(a.variable(), b.variable()));
}

// NOLINTNEXTLINE(misc-no-recursion): as deep as containers nest
Value equality(const Value& a, const Value& b) {
  if (a.tag == Tag::List && b.tag == Tag::List) {
    Value same = Value::ofNumber(a.items().size() == b.items().size());
    for (size_t i = 0; i < std::min(a.items().size(), b.items().size()); ++i)
      same = connected(same, equality(a.items()[i], b.items()[i]), false);
    return same;
  }
  if (a.tag != Tag::Symbol && b.tag != Tag::Symbol) return Value::ofNumber(a.isSameConstant(b));
  return a.symbol.isSame(b.symbol) ? Value::ofNumber(true)
                                   : Value::ofNumber(equal(a.variable(), b.variable()));
}

Value containment(const Call& n) {
  if (n[0].tag == Tag::Text) return Value::ofNumber(n[0].text.find(n.text(1)) != std::string::npos);
  Value found = Value::ofNumber(false);
  const Values& items = n[0].items();
  for (size_t i = 0; i < items.size(); i += n[0].tag == Tag::Dictionary ? 2 : 1)
    found = connected(found, equality(items[i], n[1]), true);
  return found;
}

Value sumOf(const Call& n) {
  if (n[0].tag == Tag::Text) return Value::ofText((n[0].text + n.text(1)).substr(0, kMostListItems));
  return n[0].tag == Tag::List ? joinedLists(n[0], n[1]) : arithmetic<add>(n);
}

Value timesOf(const Call& n) {
  if (n[0].tag != Tag::List && n[1].tag != Tag::List) return arithmetic<multiply>(n);
  const int list = n[0].tag == Tag::List ? 0 : 1;
  if (n[list].items().empty()) return Value::ofItems({});
  // By doubling, with one more copy for each bit of the count that is set.
  const auto times = static_cast<uint64_t>(std::max<int64_t>(n.integer(1 - list), 0));
  Value all = Value::ofItems({});
  for (uint64_t bit = std::bit_floor(times); bit > 0; bit /= 2) {
    all = joinedLists(all, all);
    if ((times & bit) != 0) all = joinedLists(all, n[list]);
  }
  return all;
}

Value powerOf(const Call& n) {
  const bool isWhole = !isFloating(n.self().dtype()) && n[1].tag == Tag::Number && n.real(1) >= 0;
  return Value::ofNumber(pow(isWhole ? n.self() : n.as(0, DType::Float64), n.tensor(1)));
}

/// Of the arguments, or of the items of the only one.
template <ConverterRow::Binary Function>
Value accumulated(const Call& n) {
  const Values& all = n[0].tag == Tag::List ? n[0].items() : n.arguments;
  Value result = all.at(0);
  for (size_t i = 1; i < all.size(); ++i)
    result = Value::ofNumber(Function(result.variable(), all[i].variable()));
  return result;
}

template <bool Decisive>
Value ofAllItems(const Call& n) {
  Value result = Value::ofNumber(!Decisive);
  for (const Value& item : n[0].items())
    result = connected(result, Value::ofNumber(cast(item.variable(), DType::Bool)), Decisive);
  return result;
}

Value listSlice(const Call& n) {
  const Values& items = n[0].items();
  const auto bound = [&](int at) { return n.has(at) ? std::optional(n.integer(at)) : std::nullopt; };
  const VARP positions =
      slice(integers(allAxes(static_cast<int>(items.size()))), 0, bound(1), bound(2), n.integer(3, 1));
  Values kept;
  for (const int64_t position : knownIntegers(positions).value_or(Ints())) kept.push_back(items[position]);
  return Value::ofItems(kept);
}

}  // namespace

ConverterRows pythonConverters() {
  return {
      {"add", sumOf},
      {"sub", arithmetic<subtract>},
      {"mul", timesOf},
      {"div truediv", [](const Call& n) { return Value::ofNumber(n.as(0, DType::Float64) / n.tensor(1)); }},
      {"floordiv", arithmetic<floorDivide>},
      {"remainder mod", arithmetic<remainder>},
      {"pow", powerOf},
      {"lshift __lshift__", arithmetic<shiftLeft>},
      {"rshift __rshift__", arithmetic<shiftRight>},
      {"neg", [](const Call& n) { return Value::ofNumber(0 - n.self()); }},
      {"pos", [](const Call& n) { return n[0]; }},
      {"abs prim::abs", [](const Call& n) { return Value::ofNumber(abs(n.self())); }},
      {"sqrt sym_sqrt _sym_sqrt", ofReal<sqrt>},
      {"exp", ofReal<exp>},
      {"log",
       [](const Call& n) {
         return n.has(1) ? Value::ofNumber(log(n.as(0, DType::Float64)) / log(n.as(1, DType::Float64)))
                         : ofReal<log>(n);
       }},
      {"sin", ofReal<sin>},
      {"cos", ofReal<cos>},
      {"floor", rounded<floor>},
      {"ceil", rounded<ceil>},
      {"trunc", rounded<trunc>},
      {"round", ofReal<round>},
      {"prim::max sym_max", accumulated<maximum>},
      {"prim::min sym_min", accumulated<minimum>},
      {"sum sym_sum",
       [](const Call& n) { return n[0].items().empty() ? Value::ofNumber(0) : accumulated<add>(n); }},
      {"sym_ite", [](const Call& n) { return Value::ofNumber(where(n.self(), n.tensor(1), n.tensor(2))); }},
      {"__range_length",
       [](const Call& n) {
         return Value::ofNumber(maximum(-floorDivide(n.size(0) - n.size(1), n.size(2)), 0));
       }},
      {"__derive_index", [](const Call& n) { return Value::ofNumber(n.size(1) + n.size(0) * n.size(2)); }},

      {"eq", [](const Call& n) { return equality(n[0], n[1]); }},
      {"ne", [](const Call& n) { return negation(equality(n[0], n[1])); }},
      {"lt", compared<std::less<>, less>},
      {"le", compared<std::less_equal<>, lessEqual>},
      {"gt", compared<std::greater<>, greater>},
      {"ge", compared<std::greater_equal<>, greaterEqual>},
      {"__not__ not_ sym_not", [](const Call& n) { return negation(n[0]); }},
      {"__and__ and_", [](const Call& n) { return connected(n[0], n[1], false); }},
      {"__or__ or_", [](const Call& n) { return connected(n[0], n[1], true); }},
      {"__xor__", arithmetic<bitwiseXor>},
      {"all", ofAllItems<false>},
      {"any", ofAllItems<true>},
      {"__contains__", containment},
      {"slice", listSlice},
      {"copy", [](const Call& n) { return Value::ofItems(n[0].items(), n[0].tag); }},
  };
}

}  // namespace lz::torch_reader
