// Checked access to a node's inputs and attributes.
#include "formats/onnx/reader/node.hpp"

#include <algorithm>

#include "formats/onnx/reader/walk.hpp"

namespace lz::onnx_reader {
namespace {

const Graph& graphIn(const Node& node, std::string_view name) {
  const StoredAttribute* found = node.find(name);
  if (found == nullptr || !found->graph) fail<FileError>("it needs the graph \"", name, "\"");
  return *found->graph;
}

}  // namespace

Values valuesOf(const VARPS& tensors) {
  Values values;
  for (const VARP& tensor : tensors) values.push_back({tensor});
  return values;
}

Node::Node(const StoredNode& stored, Values inputs, const Scope& scope)
    : stored_(stored), inputs_(std::move(inputs)), scope_(scope) {}

const std::string& Node::name() const { return stored_.name; }

int64_t Node::opset() const { return scope_.versionOf(stored_.domain); }

const std::string& Node::producer() const { return scope_.producer(); }

const Value& Node::value(size_t index) const {
  if (!has(index)) fail<FileError>("input ", index, " is missing");
  return inputs_[index];
}

Values Node::values(size_t first) const {
  return {inputs_.begin() + static_cast<ptrdiff_t>(std::min(first, inputs_.size())), inputs_.end()};
}

const VARP& Node::input(size_t index) const {
  if (!value(index).tensor) fail<TypeError>("input ", index, " is a sequence, but must be a tensor");
  return inputs_[index].tensor;
}

const VARP& Node::inputOfRank(size_t index, int rank) const {
  const VARP& x = input(index);
  if (x.rank() != rank)
    fail<ShapeError>("input ", index, " is ", declaredType(x), " but must have rank ", rank);
  return x;
}

const VARP& Node::setting(size_t index) const {
  scope_.keepFixed(input(index));
  return input(index);
}

VARPS Node::inputs() const {
  VARPS tensors{input(0)};
  for (size_t i = 1; i < inputs_.size(); ++i) tensors.push_back(input(i));
  return tensors;
}

VARP Node::listOf(std::string_view attribute, size_t index) const {
  return hasAttribute(attribute) ? integers(ints(attribute)) : optional(index);
}

size_t Node::outputCount() const { return stored_.outputs.size(); }

bool Node::wants(size_t index) const { return index < outputCount() && !stored_.outputs[index].empty(); }

std::optional<int> Node::declaredRank(size_t output) const {
  return wants(output) ? scope_.declaredRank(stored_.outputs[output]) : std::nullopt;
}

const StoredAttribute* Node::find(std::string_view name) const {
  const auto found = stored_.attributes.find(name);
  return found == stored_.attributes.end() ? nullptr : scope_.bound(found->second);
}

template <typename T>
T Node::attribute(std::string_view name, const std::optional<T>& fallback, std::string_view kind) const {
  const StoredAttribute* found = find(name);
  if (found == nullptr) {
    if (!fallback) fail<FileError>("the attribute \"", name, "\" is missing");
    return *fallback;
  }
  if (!found->refusal.empty()) fail<TypeError>("the attribute \"", name, "\": ", found->refusal);
  if (!found->value || !std::holds_alternative<T>(*found->value)) {
    fail<FileError>("the attribute \"", name, "\" must be ", kind);
  }
  return std::get<T>(*found->value);
}

int64_t Node::integer(std::string_view name, std::optional<int64_t> fallback) const {
  return attribute(name, fallback, "an integer");
}

double Node::real(std::string_view name, std::optional<double> fallback) const {
  return attribute(name, fallback, "a float");
}

std::string Node::text(std::string_view name, const std::optional<std::string>& fallback) const {
  return attribute(name, fallback, "a string");
}

Ints Node::ints(std::string_view name, const std::optional<Ints>& fallback) const {
  return attribute(name, fallback, "a list of integers");
}

std::vector<double> Node::reals(std::string_view name) const {
  return attribute(name, std::make_optional<std::vector<double>>(), "a list of floats");
}

std::vector<std::string> Node::texts(std::string_view name) const {
  return attribute(name, std::make_optional<std::vector<std::string>>(), "a list of strings");
}

Tensor Node::tensor(std::string_view name) const { return attribute<Tensor>(name, {}, "a tensor"); }

DType Node::dtype(std::string_view name, std::optional<DType> fallback) const {
  if (fallback && integer(name, 0) == 0) return *fallback;
  const ElementType type = elementType(integer(name));
  if (type.bits > 0) fail<TypeError>("integers of ", type.bits, " bits are not supported here");
  return type.dtype;
}

size_t Node::choice(std::string_view name, std::initializer_list<std::string_view> choices) const {
  const std::string given = text(name, std::string(*choices.begin()));
  const auto* const found = std::find(choices.begin(), choices.end(), given);
  if (found == choices.end()) fail<FileError>("the ", name, " \"", given, "\" is not supported");
  return found - choices.begin();
}

int Node::axis(const VARP& x, std::optional<int64_t> fallback) const {
  return normalizeAxis(integer("axis", fallback), x.rank());
}

void Node::refuseInput(size_t index, std::string_view role) const {
  if (has(index)) fail<FileError>("the input ", role, " is not supported");
}

void Node::refuseOtherThan(std::string_view name, int64_t fallback) const {
  if (integer(name, fallback) != fallback) fail<FileError>(name, " = ", integer(name), " is not supported");
}

VARP Node::inlined(Tensor contents) const { return scope_.inlined(stored_, std::move(contents)); }

VARP Node::aliased(const VARP& source) const { return scope_.aliased(stored_, source); }

const std::vector<Declaration>& Node::inputsOfGraph(std::string_view attribute) const {
  return graphIn(*this, attribute).inputs;
}

Values Node::runGraph(std::string_view attribute, const Values& arguments) const {
  return scope_.runGraph(graphIn(*this, attribute), arguments);
}

Values Node::runStandardBody() const { return scope_.runStandardBody(*this); }

}  // namespace lz::onnx_reader
