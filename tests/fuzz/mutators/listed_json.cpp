// Changes one JSON entry of a listed zip so that it still parses: mostly to what earlier inputs had in such a
// place.

#include <array>
#include <map>
#include <nlohmann/json.hpp>
#include <random>

#include "lazulite/converters.hpp"
#include "tests/fuzz/mutators/mutators.hpp"

namespace lz::fuzz {
namespace {

using nlohmann::json;

constexpr auto kEdgeIntegers = std::to_array<int64_t>(
    {INT64_MIN, INT64_MIN + 1, INT32_MIN, 255, 16'384, int64_t{1} << 24, int64_t{1} << 28, INT32_MAX,
     int64_t{1} << 32, int64_t{1} << 47, int64_t{1} << 62, INT64_MAX - 1, INT64_MAX});
constexpr std::array kEdgeReals = {0.0, 0.5, -0.5, 1.5, 1e-9, 1e-44, 1e9, 1e19, 9e37, -9e37, 1e300};

class JsonMutation {
 public:
  JsonMutation(json& root, unsigned seed) : random_(seed) {
    places_.push_back({&root, ""});
    for (size_t next = 0; next < places_.size(); ++next) {  // NOLINT(modernize-loop-convert): it grows
      const auto [value, role] = places_[next];
      if (value->is_number()) numbers_.push_back(value);
      if (!value->is_structured()) continue;
      for (auto item = value->begin(); item != value->end(); ++item)
        places_.push_back({&*item, value->is_object() ? item.key() : role + "[]"});
      if (role == "nodes" || role == "transforms" || role == "params") favourites_.push_back(next);
    }
    for (int i = 0; i < 8; ++i) remember(anyPlace());
  }

  void apply() {
    if (!numbers_.empty() && below(2) == 0) return changeNumber(*oneOf(numbers_));
    const auto [value, role] = anyPlace();
    if (value->is_boolean() && below(8) > 0) return void(*value = !value->get<bool>());
    if (role == "target" && below(2) == 0) return void(*value = anyTorchOp());
    if (value->is_structured() && below(2) == 0) return changeItems(*value, role);
    *value = below(32) == 0 ? *anyPlace().value : otherFor(role);
  }

 private:
  struct Place {
    json* value;
    /// Its key, or that of its list with "[]".
    std::string role;
  };

  size_t below(size_t count) { return random_() % count; }
  template <typename List>
  auto oneOf(List& list) -> decltype(*list.begin()) {
    return *std::next(list.begin(), static_cast<int64_t>(below(list.size())));
  }

  /// Mostly within what the converters and the tasks read.
  Place anyPlace() {
    if (favourites_.empty() || below(3) == 0) return oneOf(places_);
    Place place = places_[oneOf(favourites_)];
    while (place.value->is_structured() && !place.value->empty() && below(6) > 0) {
      const auto item = std::next(place.value->begin(), static_cast<int64_t>(below(place.value->size())));
      place = {&*item, place.value->is_object() ? item.key() : place.role + "[]"};
    }
    return place;
  }

  static std::vector<json>& seenAs(const std::string& role) {
    static std::map<std::string, std::vector<json>> seen;
    return seen[role];
  }

  void remember(const Place& place) {
    constexpr size_t kKept = 200;
    if (place.role.empty()) return;
    std::vector<json>& seen = seenAs(place.role);
    (seen.size() < kKept ? seen.emplace_back() : oneOf(seen)) = *place.value;
  }

  /// From this input, which keeps the wiring alive, or from an earlier one.
  json otherFor(const std::string& role) {
    std::vector<const json*> own;
    for (const Place& place : places_) {
      if (place.role == role) own.push_back(place.value);
    }
    if (own.size() > 1 && below(2) == 0) return *oneOf(own);
    return seenAs(role).empty() ? json() : oneOf(seenAs(role));
  }

  std::string anyTorchOp() {
    static const auto kOps = convertedOps("torch");
    return oneOf(kOps).first + (below(8) == 0 ? "_" : "");
  }

  void changeNumber(json& number) {
    if (below(32) < (number.is_number_float() ? 24 : 1)) return void(number = oneOf(kEdgeReals));
    number = below(2) == 0 ? oneOf(kEdgeIntegers) : static_cast<int64_t>(below(12)) - 3;
  }

  void changeItems(json& items, const std::string& role) {
    const auto at = std::next(items.begin(), static_cast<int64_t>(below(items.size() + 1)));
    if (at != items.end() && below(2) == 0) return void(items.erase(at));
    if (items.is_array()) return void(items.insert(at, otherFor(role + "[]")));
    const json other = otherFor(role);
    if (other.is_object()) items.insert(other.begin(), other.end());
  }

  std::minstd_rand random_;
  std::vector<Place> places_;
  std::vector<size_t> favourites_;
  std::vector<json*> numbers_;
};

}  // namespace

std::string mutateListedJson(Bytes input, unsigned seed) {
  constexpr unsigned kByBytes = 16;
  std::string text(reinterpret_cast<const char*>(input.data()), input.size());
  if (text.empty() || seed % kByBytes == 0) return {};
  // The longer a line, the likelier it is chosen.
  const size_t start = text.find(' ', text.rfind('\n', seed / kByBytes % text.size()) + 1) + 1;
  const size_t length = std::min(text.find('\n', start), text.size()) - start;
  json entry = json::parse(text.substr(start, length), nullptr, /*allow_exceptions=*/false);
  if (entry.is_discarded()) return {};
  JsonMutation(entry, seed).apply();
  return text.replace(start, length, entry.dump());
}

}  // namespace lz::fuzz
