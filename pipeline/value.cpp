// A value's checked accessors, and reading one from JSON.
#include <cmath>
#include <nlohmann/json.hpp>

#include "core/message.hpp"
#include "lazulite/pipeline_package.hpp"
#include "pipeline/settings.hpp"
#include "train/data/bounded_json.hpp"

namespace lz::pipelines {
namespace {

template <typename T, typename Variant>
const T& heldAs(const Variant& held, const Value& value, std::string_view wanted) {
  if (const T* found = std::get_if<T>(&held)) return *found;
  fail<TypeError>("expected ", wanted, ", but got ", value.description());
}

Value valueOfJson(const nlohmann::json& json) {
  if (json.is_boolean()) return json.get<bool>();
  if (json.is_number_unsigned() && json.get<uint64_t>() > INT64_MAX) return json.get<double>();
  if (json.is_number_integer()) return json.get<int64_t>();
  if (json.is_number()) return json.get<double>();
  if (json.is_string()) return json.get<std::string>();
  if (json.is_array()) {
    List list;
    for (const nlohmann::json& each : json) list.push_back(valueOfJson(each));
    return list;
  }
  if (!json.is_object()) return {};
  Fields fields;
  for (const auto& [key, each] : json.items()) fields[key] = valueOfJson(each);
  return fields;
}

}  // namespace

Value::Value(List list) : held_(std::make_shared<const List>(std::move(list))) {}
Value::Value(Fields fields) : held_(std::make_shared<const Fields>(std::move(fields))) {}

Value Value::fromJson(std::string_view json) {
  return valueOfJson(
      parseJson(json, {.bytes = kMaxConfigBytes, .values = size_t{1} << 20, .levels = kMaxNesting}));
}

std::string Value::description() const {
  constexpr const char* kKinds[] = {"null", "a boolean", "an integer", "a real number",
                                    "text", "",          "a list",     "a map"};
  return kind() == Kind::Tensor ? toString(std::get<Tensor>(held_).type()) : kKinds[held_.index()];
}

bool Value::boolean() const { return heldAs<bool>(held_, *this, "true or false"); }

int64_t Value::integer() const {
  const double* number = std::get_if<double>(&held_);
  if (number != nullptr && std::abs(*number) < 0x1p53 && std::floor(*number) == *number)
    return static_cast<int64_t>(*number);
  return heldAs<int64_t>(held_, *this, "an integer");
}

double Value::real() const {
  return kind() == Kind::Integer ? static_cast<double>(integer()) : heldAs<double>(held_, *this, "a number");
}

const std::string& Value::text() const { return heldAs<std::string>(held_, *this, "text"); }
const Tensor& Value::tensor() const { return heldAs<Tensor>(held_, *this, "a tensor"); }
const List& Value::list() const { return *heldAs<std::shared_ptr<const List>>(held_, *this, "a list"); }
const Fields& Value::fields() const { return *heldAs<std::shared_ptr<const Fields>>(held_, *this, "a map"); }

const Value& Value::operator[](const std::string& key) const {
  if (kind() != Kind::Fields)
    fail<TypeError>("expected a map with the key \"", key, "\", but got ", description());
  const auto found = fields().find(key);
  if (found == fields().end())
    fail("the key \"", key, "\" is missing; there are ", quotedList(keysOf(fields())));
  return found->second;
}

const Value& Value::find(const std::string& key) const {
  static const Value kNull;
  if (kind() != Kind::Fields) return kNull;
  const auto found = fields().find(key);
  return found == fields().end() ? kNull : found->second;
}

}  // namespace lz::pipelines
