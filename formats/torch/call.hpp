// One call of an op, as its converter sees it.
#pragma once

#include <optional>
#include <string_view>

#include "formats/torch/graph.hpp"

namespace lz::torch_reader {

class Walk;

/// An argument that must be given is found by its position, and one with a default by its name.
struct Key {
  // NOLINTBEGIN(google-explicit-constructor)
  Key(int at) : position(at) {}
  Key(const char* called) : name(called) {}
  // NOLINTEND(google-explicit-constructor)
  int position = -1;
  std::string_view name;
};

struct Call {
  /// None if a named one is left out.
  const Value& operator[](Key key) const;
  /// Whether it is there and not None.
  bool has(Key key) const;
  /// Whether the op's overload has it, also as None.
  bool names(std::string_view name) const;

  /// The first argument.
  VARP self() const { return tensor(0); }
  VARP tensor(Key key) const;
  /// Empty if it is left out.
  VARP optional(Key key) const { return has(key) ? tensor(key) : VARP(); }
  VARPS tensors(Key key) const;
  /// A number or a tensor, in this dtype.
  VARP as(Key key, DType dtype) const;

  // These must be known at conversion.
  int64_t integer(Key key, std::optional<int64_t> fallback = {}) const;
  double real(Key key, std::optional<double> fallback = {}) const;
  bool flag(Key key, bool fallback = false) const { return integer(key, fallback ? 1 : 0) != 0; }
  /// A single number counts as a list of one.
  Ints ints(Key key, const Ints& fallback = {}) const;
  std::string text(Key key, std::string_view fallback = {}) const;
  /// An axis of the first argument, counted from the front.
  int axis(Key key, std::optional<int64_t> fallback = {}) const;
  /// The argument "dtype".
  DType dtype(DType fallback) const;

  // These may depend on the inputs.
  /// An int64 scalar.
  VARP size(Key key, std::optional<int64_t> fallback = {}) const;
  /// An int64 vector.
  VARP sizes(Key key) const;

  /// The same call on another first argument.
  Call on(const VARP& first) const;

  const GraphNode* node;
  Values arguments;
  Walk* walk;
};

/// The dtype in which PyTorch computes with these: tensors with axes outrank scalars, and those numbers.
DType resultDType(const Values& operands);

}  // namespace lz::torch_reader
