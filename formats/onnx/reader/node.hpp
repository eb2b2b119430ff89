// A node as its converter sees it, and the rows of the tables of converters.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "core/message.hpp"
#include "core/shape_math.hpp"
#include "express/apply.hpp"
#include "formats/import/known_values.hpp"
#include "formats/import/sized_ops.hpp"
#include "lazulite/ops/creation.hpp"
#include "lazulite/ops/elementwise.hpp"
#include "lazulite/ops/indexing.hpp"
#include "lazulite/ops/movement.hpp"
#include "lazulite/ops/reduction.hpp"
#include "lazulite/ops/reshape.hpp"

namespace lz::onnx_reader {

struct Declaration;
struct Sequence;
struct StoredNode;
struct StoredAttribute;
class Scope;

/// What an edge of the graph carries: a tensor, a sequence of tensors, or nothing.
struct Value {
  VARP tensor = {};
  /// The width of integers that are narrower than their dtype, or 0.
  int bits = 0;
  /// Quantised integers again as floats, through which gradients pass.
  VARP asFloat = {};
  std::shared_ptr<const Sequence> sequence = {};

  explicit operator bool() const { return tensor || sequence; }
};
using Values = std::vector<Value>;

Values valuesOf(const VARPS& tensors);

/// Getters throw an error that names what is missing, or of another kind.
class Node {
 public:
  Node(const StoredNode& stored, Values inputs, const Scope& scope);

  const std::string& name() const;
  /// The version of the op's domain.
  int64_t opset() const;
  /// The program that wrote the file.
  const std::string& producer() const;

  size_t inputCount() const { return inputs_.size(); }
  bool has(size_t index) const { return index < inputs_.size() && inputs_[index]; }
  const VARP& input(size_t index) const;
  const VARP& inputOfRank(size_t index, int rank) const;
  /// Empty if it is left out.
  VARP optional(size_t index) const { return has(index) ? input(index) : VARP(); }
  /// An input that is never trained, such as a scale.
  const VARP& setting(size_t index) const;
  VARP optionalSetting(size_t index) const { return has(index) ? setting(index) : VARP(); }
  VARPS inputs() const;
  const Value& value(size_t index) const;
  /// The values from `first` on.
  Values values(size_t first = 0) const;
  /// Integers that were an attribute in earlier opsets and are an input in later ones. Empty without either.
  VARP listOf(std::string_view attribute, size_t index) const;

  size_t outputCount() const;
  /// Whether anything uses the output.
  bool wants(size_t index) const;
  std::optional<int> declaredRank(size_t output) const;

  bool hasAttribute(std::string_view name) const { return find(name) != nullptr; }
  int64_t integer(std::string_view name, std::optional<int64_t> fallback = {}) const;
  bool flag(std::string_view name, bool fallback = false) const {
    return integer(name, fallback ? 1 : 0) != 0;
  }
  double real(std::string_view name, std::optional<double> fallback = {}) const;
  std::string text(std::string_view name, const std::optional<std::string>& fallback = {}) const;
  Ints ints(std::string_view name, const std::optional<Ints>& fallback = {}) const;
  /// These two are empty if the attribute is missing.
  std::vector<double> reals(std::string_view name) const;
  std::vector<std::string> texts(std::string_view name) const;
  Tensor tensor(std::string_view name) const;
  DType dtype(std::string_view name, std::optional<DType> fallback = {}) const;
  /// The position of a text attribute among `choices`, of which the first is the default.
  size_t choice(std::string_view name, std::initializer_list<std::string_view> choices) const;
  /// The attribute "axis", counted from the front of `x`.
  int axis(const VARP& x, std::optional<int64_t> fallback) const;

  /// Throws unless the input is left out. `role` names it.
  void refuseInput(size_t index, std::string_view role) const;
  /// Throws unless the integer attribute is missing or has its default.
  void refuseOtherThan(std::string_view name, int64_t fallback) const;

  /// A tensor that the node holds, as a variable of the model.
  VARP inlined(Tensor contents) const;
  /// `source` under the name of the first output.
  VARP aliased(const VARP& source) const;

  const std::vector<Declaration>& inputsOfGraph(std::string_view attribute) const;
  /// Converts the subgraph in `attribute`, which sees the tensors around this node.
  Values runGraph(std::string_view attribute, const Values& arguments) const;
  /// Converts the ops by which the standard defines this one.
  Values runStandardBody() const;

  const StoredNode& stored() const { return stored_; }
  const Scope& scope() const { return scope_; }
  const StoredAttribute* find(std::string_view name) const;

 private:
  template <typename T>
  T attribute(std::string_view name, const std::optional<T>& fallback, std::string_view kind) const;

  const StoredNode& stored_;
  Values inputs_;
  const Scope& scope_;
};

struct ConverterRow {
  /// "Conv", or "com.microsoft::Gelu".
  std::string_view op;
  std::variant<VARP (*)(const Node&), VARPS (*)(const Node&), Values (*)(const Node&)> convert;
  /// What is not supported, for the table in the documentation.
  std::string_view note = {};
};
using ConverterRows = std::vector<ConverterRow>;

}  // namespace lz::onnx_reader
