// Finds what differs between the results of two branches, or between the rounds of a loop.
#include "formats/torch/carried.hpp"

#include <algorithm>
#include <utility>

#include "core/message.hpp"
#include "express/apply.hpp"
#include "lazulite/ops/creation.hpp"
#include "lazulite/ops/elementwise.hpp"
#include "lazulite/ops/movement.hpp"

namespace lz::torch_reader {
namespace {

/// Stands for a tensor that is never read.
VARP fillerOf(Type type) {
  std::ranges::replace(type.shape, kFree, int64_t{1});
  return zeros(type.shape, type.dtype);
}

Type stackOf(Type item, int64_t length) {
  item.shape.insert(item.shape.begin(), length);
  return item;
}

Type itemOf(Type stack) {
  stack.shape.erase(stack.shape.begin());
  return stack;
}

}  // namespace

// NOLINTBEGIN(misc-no-recursion): as deep as containers nest
void Carried::startWith(const Value& value) {
  first_ = value;
  isStack_ = value.isStack();
  if (value.tag == Tag::Tensor || value.isNumeric() || isStack_) {
    const Type type = declaredType(value.variable());
    type_ = isStack_ ? itemOf(type) : type;
  } else if (value.object) {
    for (const Value& item : value.items()) items_.emplace_back().widen(item);
  }
}

/// What one side computed and the other left unset exists only on that side.
bool Carried::loosen() {
  bool changed = !std::exchange(wasUnset_, true);
  if (type_ && first_.tag != Tag::Number) changed |= !std::exchange(varies_, true);
  for (Carried& item : items_) changed |= item.loosen();
  return changed;
}

bool Carried::widenType(const Type& type) {
  if (!type_) {
    type_ = type;
    return true;
  }
  const Type before = *type_;
  if (first_.isNumeric()) type_->dtype = promote(before.dtype, type.dtype);
  if (type.rank() != before.rank() || (type.dtype != before.dtype && !first_.isNumeric())) {
    fail<TypeError>("a tensor's dtype and rank cannot depend on the data, but it is ", before, " or ", type);
  }
  for (int axis = 0; axis < type.rank(); ++axis) {
    if (type.shape[axis] != before.shape[axis]) type_->shape[axis] = kFree;
  }
  return before != *type_;
}

bool Carried::widenStack(const Value& list) {
  const auto requireTensor = [](const Value& item) {
    if (item.tag != Tag::Tensor)
      fail<TypeError>("only a list of tensors can have a length that depends on the inputs");
  };
  bool changed = !std::exchange(varies_, true);
  isStack_ = true;
  for (const Carried& item : std::exchange(items_, {})) {
    requireTensor(item.first_);
    if (item.type_) widenType(*item.type_);
  }
  if (list.isStack()) return widenType(itemOf(declaredType(list.variable()))) || changed;
  for (const Value& item : list.items()) {
    requireTensor(item);
    changed |= widenType(declaredType(item.variable()));
  }
  return changed;
}

bool Carried::widen(const Value& value) {
  if (value.tag == Tag::Unset) return loosen();
  if (first_.tag == Tag::Unset) {
    startWith(value);
    if (wasUnset_) loosen();
    return true;
  }
  if (value.tag == Tag::Opaque || first_.tag == Tag::Opaque) {
    const bool changed = first_.tag != Tag::Opaque;
    *this = {};
    first_ = Value(Tag::Opaque);
    return changed;
  }
  if (!varies_ && first_.isSameConstant(value)) return false;
  const bool areAlike = first_.tag == value.tag || (first_.isNumeric() && value.isNumeric());
  if (areAlike && type_ && !varies_ && (isStack_ == value.isStack()) &&
      first_.variable().isSame(value.variable())) {
    return false;
  }
  if (areAlike && (value.tag == Tag::Tensor || value.isNumeric())) {
    const bool changed = widenType(declaredType(value.variable()));
    return !std::exchange(varies_, true) || changed;
  }
  if (!areAlike || !value.object) {
    fail<TypeError>("only tensors and numbers can depend on the data, but a variable is ",
                    first_.description(), " or ", value.description());
  }
  if (isStack_ || value.isStack() || value.items().size() != items_.size()) return widenStack(value);
  bool changed = false;
  for (size_t i = 0; i < items_.size(); ++i) changed |= items_[i].widen(value.items()[i]);
  return changed;
}

void Carried::takeApart(const Value& value, VARPS& variables) const {
  const bool isUnset = value.tag == Tag::Unset;
  for (size_t i = 0; i < items_.size(); ++i)
    items_[i].takeApart(isUnset ? value : value.items().at(i), variables);
  if (!varies_ || !type_) return;
  if (isUnset || (isStack_ && !value.isStack() && value.items().empty())) {
    variables.push_back(fillerOf(isStack_ ? stackOf(*type_, 0) : *type_));
  } else if (isStack_ && !value.isStack()) {
    VARPS parts;
    for (const Value& item : value.items()) parts.push_back(item.variable());
    variables.push_back(stack(parts));
  } else {
    variables.push_back(cast(value.variable(), type_->dtype));
  }
}

Value Carried::putTogether(const VARP** variables) const {
  if (varies_ && type_) {
    const Type type = isStack_ ? stackOf(*type_, kFree) : *type_;
    const VARP variable = variables != nullptr ? *(*variables)++ : input(type.shape, type.dtype);
    return isStack_ ? Value::ofStack(variable) : first_.isNumeric() ? Value::ofNumber(variable) : variable;
  }
  if (type_ || !first_.object) return first_.copy();
  Values items;
  for (const Carried& item : items_) items.push_back(item.putTogether(variables));
  return Value::ofItems(std::move(items), first_.tag);
}
// NOLINTEND(misc-no-recursion)

}  // namespace lz::torch_reader
