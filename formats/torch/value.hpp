// What flows through a PyTorch graph: tensors that can be changed in place, numbers, text and containers.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "lazulite/varp.hpp"

namespace lz::torch_reader {

struct Graph;
struct Object;
struct Value;
using Values = std::vector<Value>;
using ObjectPtr = std::shared_ptr<Object>;

enum class Tag : uint8_t {
  None,
  Tensor,
  /// A Python number that is known at conversion.
  Number,
  /// A Python number that depends on the inputs.
  Symbol,
  Text,
  /// Also a tuple.
  List,
  /// Its items are keys and values in turn.
  Dictionary,
  Graph,
  /// What a branch gives for a variable that is never read after it.
  Unset,
  /// The result of an op without a converter.
  Opaque,
};

struct Value {
  Value() = default;
  // NOLINTBEGIN(google-explicit-constructor): converters return these as they are
  /// A new tensor, or None for an empty variable.
  Value(const VARP& tensor);
  Value(const VARPS& tensors);
  // NOLINTEND(google-explicit-constructor)
  explicit Value(Tag kind) : tag(kind) {}

  static Value ofNumber(Scalar number);
  /// The Python number in a variable of one element.
  static Value ofNumber(const VARP& variable);
  static Value ofText(std::string text);
  static Value ofItems(Values items, Tag tag = Tag::List);
  /// A list of tensors whose length depends on the inputs, from its items along a first axis.
  static Value ofStack(const VARP& stacked);

  bool isNumeric() const { return tag == Tag::Number || tag == Tag::Symbol; }
  bool isStack() const;
  /// What a tensor holds now, a stack's items, or a number as a scalar of bool, int64 or float64.
  VARP variable() const;
  /// Throws unless it is a container of a known length.
  const Values& items() const;
  /// Throws unless it is a number that is known at conversion.
  Scalar known() const;
  /// Whether both are the same number, text or None.
  bool isSameConstant(const Value& other) const;
  /// What it holds now, which no later change reaches.
  Value copy(int depth = 0) const;
  /// As errors call it.
  std::string_view description() const;

  Tag tag = Tag::None;
  Scalar number = 0;
  VARP symbol;
  std::string text;
  /// Of a tensor or a container. Values that share it see each other's changes.
  ObjectPtr object;
  const Graph* graph = nullptr;
};

/// How a tensor shares the elements of another.
struct View {
  ObjectPtr base;
  std::function<VARP(const VARP& base)> take;
  /// The base as it is after the view was given new contents.
  std::function<VARP(const VARP& base, const VARP& contents)> putBack;
  /// What the base held when the view was last taken.
  VARP seen;
};

struct Object {
  Object();

  /// Takes a view anew if its base has changed.
  const VARP& current();

  /// Later objects have larger ones.
  uint64_t serial;
  VARP tensor;
  Values items;
  std::optional<View> view;
  /// The length of its chain of views, or how deeply its containers nest.
  int depth = 0;
  /// Whether PyTorch would reshape it without a copy.
  bool isContiguous = true;
  /// False for a view that may leave out its base's first elements.
  bool startsWithStorage = true;
};

/// Throws past the limit of containers within containers.
void requireContainerDepth(int depth);

/// From the number by which PyTorch's C++ library knows a dtype, and back.
DType dtypeOfCode(int64_t code);
int64_t codeOfDType(DType dtype);

}  // namespace lz::torch_reader
