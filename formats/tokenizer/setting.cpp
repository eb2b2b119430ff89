#include "formats/tokenizer/setting.hpp"

#include <nlohmann/json.hpp>

#include "core/message.hpp"
#include "train/data/bounded_json.hpp"

namespace lz::text {

using Json = nlohmann::json;

Setting Setting::parse(std::string_view json) {
  // The largest vocabularies, with their merges, have 35 MB and 2 million values.
  constexpr JsonLimits kLimits{.bytes = 100'000'000, .values = size_t{1} << 23};
  return {std::make_shared<const Json>(parseJson(json, kLimits)), "the whole file"};
}

void Setting::require(bool holds, std::string_view kind) const {
  if (holds) return;
  if (!*this) fail<FileError>("\"", name_, "\" is missing");
  fail<FileError>("\"", name_, "\" must be ", kind);
}

Setting::operator bool() const { return !value_->is_null(); }
bool Setting::isText() const { return value_->is_string(); }
bool Setting::isList() const { return value_->is_array(); }

Setting Setting::operator[](std::string_view key) const {
  static const Json kMissing;
  require(value_->is_object(), "an object");
  const auto found = value_->find(key);
  return inner(found == value_->end() ? kMissing : *found, key);
}

const std::string& Setting::text() const {
  require(isText(), "a string");
  return value_->get_ref<const std::string&>();
}

std::string Setting::affix() const {
  constexpr size_t kMostBytes = 64;
  if (text().size() > kMostBytes)
    fail<FileError>("\"", name_, "\" is past the limit of ", kMostBytes, " bytes");
  return text();
}

bool Setting::flag(bool otherwise) const {
  if (!*this) return otherwise;
  require(value_->is_boolean(), "true or false");
  return value_->get<bool>();
}

double Setting::real() const {
  require(value_->is_number(), "a number");
  return value_->get<double>();
}

int32_t Setting::natural() const {
  require(value_->is_number_unsigned() && value_->get<uint64_t>() <= INT32_MAX,
          "a whole number from 0 to 2^31");
  return value_->get<int32_t>();
}

std::vector<Setting> Setting::list() const {
  require(isList(), "a list");
  std::vector<Setting> items;
  items.reserve(value_->size());
  for (const Json& item : *value_) items.push_back(inner(item, name_));
  return items;
}

void Setting::forEachMember(const std::function<void(const std::string&, const Setting&)>& visit) const {
  require(value_->is_object(), "an object");
  for (const auto& [key, member] : value_->get_ref<const Json::object_t&>()) visit(key, inner(member, key));
}

std::vector<Setting> Setting::components(std::string_view key) const {
  constexpr size_t kMostComponents = 64;
  std::vector<Setting> found;
  std::vector<Setting> pending{*this};
  while (!pending.empty()) {
    const Setting next = std::move(pending.back());
    pending.pop_back();
    if (!next) continue;
    if (next["type"].text() != "Sequence") {
      if (found.size() == kMostComponents)
        fail<FileError>("it has more ", key, " than the limit of ", kMostComponents);
      found.push_back(next);
      continue;
    }
    const std::vector<Setting> parts = next[key].list();
    pending.insert(pending.end(), parts.rbegin(), parts.rend());
  }
  return found;
}

void Setting::refuse(std::string_view role) const {
  fail<FileError>("its ", role, " \"", (*this)["type"].text(), "\" is not supported");
}

}  // namespace lz::text
