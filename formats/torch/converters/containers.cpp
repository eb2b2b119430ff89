// Converters of the ops that make, read and change lists, tuples and dictionaries.
#include "formats/torch/converters/containers.hpp"

#include <algorithm>

#include "formats/torch/converter_table.hpp"
#include "formats/torch/walk.hpp"
#include "lazulite/control_flow.hpp"

namespace lz::torch_reader {
namespace {

VARP stackedItems(const Value& list) {
  if (list.isStack()) return list.variable();
  VARPS items;
  for (const Value& item : list.items()) items.push_back(item.variable());
  return stack(items);
}

/// A container within another is copied, so that none can come to hold itself.
Value asItem(const Value& value) { return value.tag == Tag::Tensor ? value : value.copy(); }

int64_t positionIn(const Values& items, int64_t index) {
  const int64_t count = std::ssize(items);
  if (index < -count || index >= count) fail<Raised>("the index ", index, " is outside a list of ", count);
  return index < 0 ? index + count : index;
}

/// Of the value, or past the end.
size_t positionOfKey(const Values& items, const Value& key) {
  size_t at = 0;
  while (at < items.size() && !items[at].isSameConstant(key)) at += 2;
  return at + 1;
}

Value itemAt(const Call& n) {
  if (n[0].tag == Tag::Dictionary) {
    const size_t at = positionOfKey(n[0].items(), n[1]);
    if (at < n[0].items().size()) return n[0].items()[at];
    if (n.node->op != "aten::get") fail<Raised>("a dictionary lacks the key \"", n[1].text, "\"");
    return n[2];
  }
  if (n[1].tag == Tag::Number && !n[0].isStack()) return n[0].items()[positionIn(n[0].items(), n.integer(1))];
  const VARP item = take(stackedItems(n[0]), n.size(1));
  return !n[0].isStack() && n[0].items()[0].isNumeric() ? Value::ofNumber(item) : item;
}

Value withItemSet(const Call& n) {
  n.walk->changes.edit(n[0], [&](Values& items) {
    const size_t at = n[0].tag == Tag::List ? positionIn(items, n.integer(1)) : positionOfKey(items, n[1]);
    if (at >= items.size()) items.insert(items.end(), {asItem(n[1]), Value()});
    items.at(at) = asItem(n[2]);
  });
  return n[0];
}

Value extendedBy(const Call& n, const Value& more) {
  n.walk->changes.assign(n[0], joinedLists(n[0], more));
  return n[0];
}

Value withItemInserted(const Call& n) {
  n.walk->changes.edit(n[0], [&](Values& items) {
    const int64_t count = std::ssize(items);
    const int64_t index = std::clamp(n.integer(1), -count, count);
    items.insert(items.begin() + (index < 0 ? index + count : index), asItem(n[2]));
  });
  return {};
}

Value popped(const Call& n) {
  if (n[0].tag != Tag::List) fail<TypeError>("only lists are supported");
  const int64_t at = positionIn(n[0].items(), n.integer(1, -1));
  Value item = n[0].items()[at];
  n.walk->changes.edit(n[0], [&](Values& items) { items.erase(items.begin() + at); });
  return item;
}

Value lengthOf(const Call& n) {
  if (n[0].tag == Tag::Text) return Value::ofNumber(n[0].text.size());
  if (n[0].tag == Tag::Tensor || n[0].isStack()) return Value::ofNumber(sizeOf(n[0].variable(), 0));
  return Value::ofNumber(n[0].items().size() / (n[0].tag == Tag::Dictionary ? 2 : 1));
}

Value entriesOf(const Call& n, Value (*entry)(const Value& key, const Value& value)) {
  Values entries;
  for (size_t i = 0; i + 1 < n[0].items().size(); i += 2)
    entries.push_back(entry(n[0].items()[i], n[0].items()[i + 1]));
  return Value::ofItems(entries);
}

bool isSameObject(const Call& n) {
  return n[0].object ? n[0].object == n[1].object : n[0].isSameConstant(n[1]);
}

// NOLINTNEXTLINE(misc-no-recursion): as deep as containers nest
bool isOfType(const Value& value, std::string_view type) {
  constexpr std::string_view kList = "List[";
  if (value.tag == Tag::List && type.starts_with(kList) && type.ends_with(']')) {
    const std::string_view item = type.substr(kList.size(), type.size() - kList.size() - 1);
    return value.isStack() ? item == "Tensor" : value.items().empty() || isOfType(value.items()[0], item);
  }
  if (value.tag == Tag::List) return type == "list" || type == "tuple" || type.starts_with("Tuple");
  if (value.isNumeric()) {
    const DType dtype = value.variable().dtype();
    return type == (isFloating(dtype) ? "float" : isInteger(dtype) ? "int" : "bool");
  }
  if (value.tag == Tag::Dictionary) return type.starts_with("Dict");
  return type == (value.tag == Tag::Tensor ? "Tensor" : value.tag == Tag::Text ? "str" : "NoneType");
}

Value isInstance(const Call& n) {
  return Value::ofNumber(
      std::ranges::any_of(n["types"].items(), [&](const Value& type) { return isOfType(n[0], type.text); }));
}

}  // namespace

Value joinedLists(const Value& first, const Value& second) {
  if (!first.isStack() && !second.isStack()) {
    if (std::ssize(first.items()) + std::ssize(second.items()) > kMostListItems)
      fail<FileError>("a list passes the limit of ", kMostListItems, " items");
    Values items = first.items();
    for (const Value& item : second.items()) items.push_back(asItem(item));
    return Value::ofItems(std::move(items));
  }
  if (!second.isStack() && second.items().empty()) return first.copy();
  if (!first.isStack() && first.items().empty()) return second.copy();
  const VARP before = stackedItems(first);
  const VARP after = stackedItems(second);
  // The other sizes of an empty stack say nothing.
  if (extentOf(before, 0) == 0) return Value::ofStack(after);
  return Value::ofStack(cond(
      equal(sizeOf(before, 0), 0), [&] { return VARPS{after}; },
      [&] { return VARPS{concat({before, after})}; })[0]);
}

ConverterRows containerConverters() {
  return {
      {"prim::Constant prim::unchecked_cast prim::unchecked_unwrap_optional _unwrap_optional "
       "prim::ListUnpack "
       "prim::TupleUnpack",
       [](const Call& n) { return n[0]; }},
      {"prim::Uninitialized", [](const Call&) { return Value(Tag::Unset); }},
      {"prim::ListConstruct prim::TupleConstruct", [](const Call& n) { return Value::ofItems(n.arguments); }},
      {"prim::DictConstruct dict",
       [](const Call& n) {
         if (n.arguments.size() % 2 != 0) fail<TypeError>("only keys with their values are supported");
         return Value::ofItems(n.arguments, Tag::Dictionary);
       }},
      {"list", [](const Call& n) { return joinedLists(Value::ofItems({}), n[0]); }},
      {"__getitem__ get prim::TupleIndex getitem", itemAt},
      {"len", lengthOf},
      {"keys",
       [](const Call& n) { return entriesOf(n, [](const Value& key, const Value&) { return key; }); }},
      {"values",
       [](const Call& n) { return entriesOf(n, [](const Value&, const Value& value) { return value; }); }},
      {"items",
       [](const Call& n) {
         return entriesOf(n,
                          [](const Value& key, const Value& value) { return Value::ofItems({key, value}); });
       }},
      {"_set_item", withItemSet},
      {"append", [](const Call& n) { return extendedBy(n, Value::ofItems({n[1]})); }},
      {"extend", [](const Call& n) { return extendedBy(n, n[1]); }},
      {"insert", withItemInserted},
      {"pop", popped},
      {"reverse",
       [](const Call& n) {
         n.walk->changes.edit(n[0], [](Values& items) { std::ranges::reverse(items); });
         return Value();
       }},
      {"__is__", [](const Call& n) { return Value::ofNumber(isSameObject(n)); }},
      {"__isnot__", [](const Call& n) { return Value::ofNumber(!isSameObject(n)); }},
      {"prim::isinstance", isInstance},
      {"format str", [](const Call& n) { return Value::ofText(n[0].text); },
       "for messages: nothing is filled in"},
  };
}

}  // namespace lz::torch_reader
