#include "pipeline/settings.hpp"

#include <cmath>

#include "lazulite/image.hpp"

namespace lz::pipelines {
namespace {

List oneOrMany(const Value& value) {
  return value.kind() == Value::Kind::List ? value.list() : List(1, value);
}

int64_t integerWithin(const Value& value, int64_t least) {
  const int64_t number = value.integer();
  if (number < least || number > kMaxImagePixels)
    fail("it must be from ", least, " to ", kMaxImagePixels, ", not ", number);
  return number;
}

float finiteFloat(const Value& value) {
  if (!(std::abs(value.real()) < 1e38)) fail(value.real(), " is out of range");
  return static_cast<float>(value.real());
}

}  // namespace

std::string quotedList(const Names& names) {
  std::string text;
  for (const std::string& name : names) text += message(text.empty() ? "\"" : ", \"", name, "\"");
  return names.empty() ? "none" : text;
}

template <typename Read>
auto Settings::read(const std::string& key, const Read& reader) const {
  const Value& value = config_[key];
  return withContext([&] { return reader(value); }, "\"", key, "\": ");
}

bool Settings::flag(const std::string& key, bool fallback) const {
  return has(key) ? read(key, [](const Value& value) { return value.boolean(); }) : fallback;
}

double Settings::real(const std::string& key, double fallback) const {
  return has(key) ? read(key, finiteFloat) : fallback;
}

int64_t Settings::integer(const std::string& key, int64_t fallback, int64_t least) const {
  return has(key) ? read(key, [=](const Value& value) { return integerWithin(value, least); }) : fallback;
}

std::string Settings::text(const std::string& key, const std::optional<std::string>& fallback) const {
  return has(key) || !fallback ? read(key, [](const Value& value) { return value.text(); }) : *fallback;
}

size_t Settings::choice(const std::string& key, const Names& choices) const {
  const std::string chosen = text(key, choices[0]);
  const auto found = std::ranges::find(choices, chosen);
  if (found == choices.end())
    fail("\"", key, "\" is \"", chosen, "\", but the known ones are ", quotedList(choices));
  return found - choices.begin();
}

const List& Settings::list(const std::string& key) const {
  return *read(key, [](const Value& value) { return &value.list(); });
}

Names Settings::texts(const std::string& key) const {
  return read(key, [](const Value& value) {
    Names names;
    for (const Value& each : oneOrMany(value)) names.push_back(each.text());
    return names;
  });
}

std::vector<float> Settings::reals(const std::string& key) const {
  return read(key, [](const Value& value) {
    std::vector<float> numbers;
    for (const Value& each : oneOrMany(value)) numbers.push_back(finiteFloat(each));
    if (numbers.empty()) fail("it is empty");
    return numbers;
  });
}

std::pair<int64_t, int64_t> Settings::sides(const std::string& key, bool mayEndOpen) const {
  return read(key, [=](const Value& value) {
    const List both = oneOrMany(value);
    if (both.empty() || both.size() > 2) fail("it must be one number or two, not ", both.size());
    const bool isOpen = mayEndOpen && both.back().integer() == -1;
    return std::pair(integerWithin(both[0], 1), isOpen ? -1 : integerWithin(both.back(), 1));
  });
}

std::map<std::string, std::string> Settings::renaming(const std::string& key) const {
  if (!has(key)) return {};
  return read(key, [](const Value& value) {
    std::map<std::string, std::string> names;
    for (const auto& [from, to] : value.fields()) names[from] = to.text();
    return names;
  });
}

}  // namespace lz::pipelines
