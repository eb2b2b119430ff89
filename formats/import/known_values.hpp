// What can be said of a small formula before any input is written: the shape arithmetic of exported models.
#pragma once

#include <optional>
#include <vector>

#include "lazulite/varp.hpp"

namespace lz {

/// One element of an integer or bool tensor.
struct KnownInteger {
  std::optional<int64_t> value = {};
  /// Whether it cannot be negative.
  bool isSize = false;
  /// Set if it is the free size of `source` along `axis`.
  VARP source = {};
  int64_t axis = 0;

  bool isSizeOf(const VARP& x, int64_t along) const { return source && source.isSame(x) && axis == along; }
};

/// One for each element of `x`, whose shape must be fixed.
std::vector<KnownInteger> knownElements(const VARP& x);

/// The contents of `x`, for use as a setting. Empty if they depend on an input, or are costly to find.
Tensor knownContents(const VARP& x);
std::optional<Ints> knownIntegers(const VARP& x);
/// Of a variable with one element.
std::optional<double> knownNumber(const VARP& x);

/// A constant in place of `x` if it is small and known, and no gradient could pass through it to a weight.
VARP folded(const VARP& x);

}  // namespace lz
