// Writes through views, and keeps a journal while a branch or a loop's body is converted.
#include "formats/torch/changes.hpp"

#include <algorithm>
#include <tuple>

namespace lz::torch_reader {
namespace {

/// A second object with the same contents. Unlike in a copy, a container's items stay shared.
Value shallowCopy(const Value& value) {
  return value.object->tensor ? value.copy() : Value::ofItems(value.items(), value.tag);
}

void overwrite(Object& object, const Value& source) {
  const Value held = shallowCopy(source);
  object.tensor = held.object->tensor;
  object.items = held.object->items;
}

}  // namespace

void Changes::note(const Value& target) {
  if (journals_.empty() || target.object->serial > journals_.back().firstSerial) return;
  std::vector<Held>& before = journals_.back().before;
  if (std::ranges::none_of(before, [&](const Held& held) { return held.target.object == target.object; }))
    before.push_back({target, shallowCopy(target)});
}

void Changes::assign(const Value& target, const Value& source) {
  Value root = target;
  Value contents = source;
  if (root.tag == Tag::Tensor) root.object->current();
  while (true) {
    const std::optional<View>& view = root.object->view;
    if (!view) break;
    contents = view->putBack(view->base->tensor, contents.variable());
    root.object = ObjectPtr(view->base);
  }
  note(root);
  overwrite(*root.object, contents);
  // The view holds what it was given, and need not read that back from its base.
  if (std::optional<View>& view = target.object->view) {
    view->seen = view->base->current();
    target.object->tensor = source.variable();
  }
}

void Changes::edit(const Value& target, const std::function<void(Values&)>& edit) {
  std::ignore = target.items();
  note(target);
  edit(target.object->items);
}

std::vector<Changes::Held> Changes::undone(const std::function<void()>& body) {
  journals_.push_back({Object().serial});
  const auto takeBack = [&] {
    const std::vector<Held> before = std::move(journals_.back().before);
    journals_.pop_back();
    for (const Held& held : before) overwrite(*held.target.object, held.contents);
  };
  std::vector<Held> after;
  try {
    body();
    for (const Held& held : journals_.back().before) after.push_back({held.target, held.target.copy()});
  } catch (...) {
    takeBack();
    throw;
  }
  takeBack();
  return after;
}

}  // namespace lz::torch_reader
