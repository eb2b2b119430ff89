#include "core/attributes.hpp"

#include <algorithm>
#include <atomic>
#include <bit>

#include "core/hash.hpp"
#include "core/message.hpp"
#include "core/program.hpp"

namespace lz {
namespace {

struct ValueHash {
  uint64_t operator()(int64_t value) const { return static_cast<uint64_t>(value); }
  uint64_t operator()(double value) const { return std::bit_cast<uint64_t>(value); }
  uint64_t operator()(const Ints& values) const { return hashBytes(values.data(), values.size() * 8); }
  uint64_t operator()(const std::string& text) const { return hashBytes(text.data(), text.size()); }
  uint64_t operator()(const FromOperand& operand) const { return static_cast<uint64_t>(operand.index); }
  uint64_t operator()(const ProgramPtr& program) const { return hashOf(*program); }
  uint64_t operator()(const ExtensionPtr& extension) const { return extension->id(); }
};

template <typename T>
const T& valueOf(const Attributes& attributes, std::string_view name, std::string_view kind) {
  const T* value = std::get_if<T>(attributes.find(name));
  if (value == nullptr) fail("the attribute \"", name, "\" is missing or is not ", kind);
  return *value;
}

}  // namespace

Extension::Extension() {
  static std::atomic<uint64_t> last = 0;
  id_ = ++last;
}

Attributes::Attributes(std::vector<Attribute> list) {
  // They are looked up one by one. No op has twenty.
  constexpr size_t kMostAttributes = 64;
  if (list.empty()) return;
  if (list.size() > kMostAttributes)
    fail("an op has ", list.size(), " attributes, past the limit of ", kMostAttributes);
  auto shared = std::make_shared<Shared>();
  for (const Attribute& attribute : list) {
    const std::array<uint64_t, 3> words = {ValueHash{}(attribute.name), attribute.value.index(),
                                           std::visit(ValueHash{}, attribute.value)};
    shared->hash += hashBytes(words.data(), sizeof(words));  // a sum, so that order does not matter
    shared->operandCount += std::holds_alternative<FromOperand>(attribute.value) ? 1 : 0;
  }
  shared->list = std::move(list);
  shared_ = std::move(shared);
}

std::span<const Attribute> Attributes::all() const {
  return shared_ ? std::span(shared_->list) : std::span<const Attribute>();
}

const AttributeValue* Attributes::find(std::string_view name) const {
  for (const Attribute& attribute : all()) {
    if (attribute.name == name) return &attribute.value;
  }
  return nullptr;
}

int64_t Attributes::integer(std::string_view name) const {
  return valueOf<int64_t>(*this, name, "an integer");
}

bool Attributes::flag(std::string_view name) const { return has(name) && integer(name) != 0; }

double Attributes::real(std::string_view name) const { return valueOf<double>(*this, name, "a real number"); }

const Ints& Attributes::ints(std::string_view name) const {
  return valueOf<Ints>(*this, name, "a list of integers");
}

const std::string& Attributes::text(std::string_view name) const {
  return valueOf<std::string>(*this, name, "text");
}

DType Attributes::dtype(std::string_view name) const {
  const int64_t code = integer(name);
  if (code < 0 || code > static_cast<int64_t>(DType::Bool)) fail<TypeError>(code, " stands for no dtype");
  return static_cast<DType>(code);
}

const ProgramPtr& Attributes::program(std::string_view name) const {
  return valueOf<ProgramPtr>(*this, name, "a program");
}

const ExtensionPtr& Attributes::extension(std::string_view name) const {
  return valueOf<ExtensionPtr>(*this, name, "code of this process");
}

Attributes Attributes::with(Attribute attribute) const {
  std::vector<Attribute> list(all().begin(), all().end());
  const auto old = std::find_if(list.begin(), list.end(),
                                [&](const Attribute& other) { return other.name == attribute.name; });
  if (old == list.end()) {
    list.push_back(std::move(attribute));
  } else {
    *old = std::move(attribute);
  }
  return Attributes(std::move(list));
}

}  // namespace lz
