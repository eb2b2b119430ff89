// What a template computes with, by Python's rules.
#include "formats/jinja/value.hpp"

#include <algorithm>

#include "core/message.hpp"
#include "formats/text/unicode.hpp"

namespace lz::jinja {
namespace {

constexpr const char* kKindNames[] = {"undefined", "none",   "a boolean", "an integer",
                                      "a text",    "a list", "a mapping"};

const char* nameOfKind(Value::Kind kind) { return kKindNames[static_cast<size_t>(kind)]; }

bool startsCharacter(char byte) { return (static_cast<unsigned char>(byte) & 0xC0U) != 0x80; }

/// Where each character starts, and then the text's end.
std::vector<uint32_t> characterOffsets(const std::string& text) {
  std::vector<uint32_t> offsets;
  for (uint32_t i = 0; i <= text.size(); ++i) {
    if (startsCharacter(text[i])) offsets.push_back(i);
  }
  return offsets;
}

/// Empty past either end. Its cost goes with the index, and not with the text.
std::string_view characterAt(std::string_view whole, int64_t index) {
  size_t start = index < 0 ? whole.size() : 0;
  for (; index < 0 && start > 0; ++index) text::previousCharacter(whole, start);
  for (; index > 0 && start < whole.size(); --index) text::nextCharacter(whole, start);
  size_t end = start;
  if (index == 0 && start < whole.size()) text::nextCharacter(whole, end);
  return whole.substr(start, end - start);
}

}  // namespace

void Value::requireSize(size_t bytes) {
  if (bytes > kMostBytes) fail("a text or a list is past the limit of ", kMostBytes >> 20U, " MB");
}

Value::Value(std::string text) {
  requireSize(bytes_ += text.size());
  contents_ = std::make_shared<const std::string>(std::move(text));
}

Value::Value(List items) {
  for (const Value& item : items) hold(item);
  contents_ = std::make_shared<const List>(std::move(items));
}

Value::Value(Members members) {
  for (const auto& [name, member] : members) {
    bytes_ += name.size();
    hold(member);
  }
  contents_ = std::make_shared<Members>(std::move(members));
}

Value Value::newNamespace(Members members) {
  Value result(std::move(members));
  result.isNamespace_ = true;
  return result;
}

void Value::hold(const Value& inner) {
  constexpr int kDeepest = 16;
  if (inner.isNamespace_) fail("a namespace cannot be put into another value");
  depth_ = std::max(depth_, inner.depth_ + 1);
  if (depth_ > kDeepest) fail("values nest deeper than ", kDeepest);
  requireSize(bytes_ += inner.bytes_);
}

void Value::assign(const std::string& name, const Value& value) const {
  if (!isNamespace_) fail("only a namespace's members can be set");
  Value().hold(value);
  (*std::get<std::shared_ptr<Members>>(contents_))[name] = value;
}

void Value::require(Kind wanted) const {
  if (kind() != wanted) fail("a value is ", nameOfKind(kind()), " where ", nameOfKind(wanted), " is needed");
}

int64_t Value::integer() const {
  if (kind() == Kind::Bool) return std::get<bool>(contents_) ? 1 : 0;
  require(Kind::Integer);
  return std::get<int64_t>(contents_);
}

const std::string& Value::text() const {
  require(Kind::Text);
  return *std::get<std::shared_ptr<const std::string>>(contents_);
}

const List& Value::list() const {
  require(Kind::List);
  return *std::get<std::shared_ptr<const List>>(contents_);
}

const Members& Value::members() const {
  require(Kind::Mapping);
  return *std::get<std::shared_ptr<Members>>(contents_);
}

bool Value::isTrue() const {
  if (kind() == Kind::Undefined || kind() == Kind::None) return false;
  if (kind() == Kind::Text) return !text().empty();
  return kind() == Kind::Bool || kind() == Kind::Integer ? integer() != 0 : isNamespace_ || length() > 0;
}

std::string Value::printed() const {
  if (kind() == Kind::Undefined) return "";
  if (kind() == Kind::None) return "None";
  if (kind() == Kind::Bool) return isTrue() ? "True" : "False";
  return kind() == Kind::Integer ? message(integer()) : text();
}

// NOLINTNEXTLINE(misc-no-recursion): values nest to a limit
bool Value::operator==(const Value& other) const {
  const auto isNumber = [](const Value& x) { return x.kind() == Kind::Bool || x.kind() == Kind::Integer; };
  if (isNumber(*this) && isNumber(other)) return integer() == other.integer();
  if (kind() != other.kind()) return false;
  if (kind() == Kind::Text) return text() == other.text();
  if (kind() == Kind::List) return list() == other.list();
  if (kind() != Kind::Mapping) return true;
  return isNamespace_ || other.isNamespace_ ? &members() == &other.members() : members() == other.members();
}

int64_t Value::length() const {
  if (kind() == Kind::Undefined) return 0;
  if (kind() == Kind::Text) return std::ranges::count_if(text(), startsCharacter);
  return kind() == Kind::Mapping ? std::ssize(members()) : std::ssize(list());
}

Value Value::at(const Value& key) const {
  if (kind() == Kind::Undefined) fail("a member \"", key.printed(), "\" is taken of something undefined");
  if (kind() == Kind::Mapping && key.kind() == Kind::Text) {
    const auto found = members().find(key.text());
    return found == members().end() ? Value() : found->second;
  }
  if ((kind() != Kind::List && kind() != Kind::Text) || key.kind() != Kind::Integer) return {};
  if (kind() == Kind::Text) {
    const std::string_view character = characterAt(text(), key.integer());
    return character.empty() ? Value() : Value(std::string(character));
  }
  const int64_t index = key.integer() + (key.integer() < 0 ? length() : 0);
  return index < 0 || index >= length() ? Value() : list()[index];
}

Value Value::slice(const Value& start, const Value& stop, const Value& step) const {
  const auto isGiven = [](const Value& x) { return x.kind() != Kind::Undefined && x.kind() != Kind::None; };
  const int64_t count = length();
  const int64_t stride = isGiven(step) ? step.integer() : 1;
  if (stride == 0) fail("a slice's step is 0");
  const int64_t lowest = stride > 0 ? 0 : -1;
  const int64_t highest = count + lowest;
  const auto bound = [&](const Value& given, bool isLow) {
    if (!isGiven(given)) return isLow ? lowest : highest;
    return std::clamp(given.integer() + (given.integer() < 0 ? count : 0), lowest, highest);
  };
  const bool isText = kind() == Kind::Text;
  const std::vector<uint32_t> offsets = isText ? characterOffsets(text()) : std::vector<uint32_t>();
  std::string characters;
  List items;
  const int64_t end = bound(stop, stride < 0);
  for (int64_t i = bound(start, stride > 0); stride > 0 ? i < end : i > end; i += stride) {
    if (isText) {
      characters.append(text(), offsets[i], offsets[i + 1] - offsets[i]);
    } else {
      items.push_back(list()[i]);
    }
  }
  return isText ? Value(std::move(characters)) : Value(std::move(items));
}

}  // namespace lz::jinja
