// Ops that cut, join, repeat and pad, without arithmetic on the elements.
#pragma once

#include <optional>

#include "lazulite/varp.hpp"

namespace lz {

/// Python's `x[start:stop:step]` along `axis`: bounds may be negative or past the ends, and so may be the
/// step.
VARP slice(const VARP& x, int64_t axis, std::optional<int64_t> start, std::optional<int64_t> stop = {},
           int64_t step = 1);
/// The same along several axes, by default the first ones. Steps default to 1.
VARP sliceAxes(const VARP& x, const Ints& starts, const Ints& stops, const Ints& axes = {},
               const Ints& steps = {});
/// The same with bounds from integer vectors.
VARP sliceBy(const VARP& x, const VARP& starts, const VARP& stops, const Ints& axes = {},
             const Ints& steps = {});
/// One position of `axis`, which the result lacks.
VARP select(const VARP& x, int64_t axis, int64_t index);

/// The parts promote to one dtype.
VARP concat(const VARPS& parts, int64_t axis = 0);
/// Joins along a new axis.
VARP stack(const VARPS& parts, int64_t axis = 0);
/// Parts of the given sizes. One size may be -1, and takes what is left.
VARPS split(const VARP& x, const Ints& sizes, int64_t axis = 0);
/// The same with the sizes in an integer vector.
VARPS splitBy(const VARP& x, const VARP& sizes, int64_t axis = 0);
/// Parts of one size, rounded up, so that the last may be smaller and there may be fewer than `count`.
/// Along a free axis there are always `count`, of which the last may be empty.
VARPS chunk(const VARP& x, int64_t count, int64_t axis = 0);
/// Every position of `axis`, which must be fixed.
VARPS unbind(const VARP& x, int64_t axis = 0);

/// Repeats the whole of `x` along each axis. The shorter of the shape and `repeats` gets leading ones.
VARP tile(const VARP& x, const Ints& repeats);
VARP tileBy(const VARP& x, const VARP& repeats);
/// Repeats each position of `axis` in a row.
VARP repeatInterleave(const VARP& x, int64_t repeats, int64_t axis);

enum class PadMode : uint8_t {
  Constant = 0,
  /// Mirrors about the first and last elements, without repeating them.
  Reflect = 1,
  Edge = 2,
  Wrap = 3,
};

/// `before` and `after` hold the amounts for the last axes, in the axes' order. A negative amount crops.
VARP pad(const VARP& x, const Ints& before, const Ints& after, PadMode mode = PadMode::Constant,
         Scalar value = 0);
/// The same with the amounts in integer vectors.
VARP padBy(const VARP& x, const VARP& before, const VARP& after, PadMode mode = PadMode::Constant,
           Scalar value = 0);

/// An empty list means all axes.
VARP flip(const VARP& x, const Ints& axes = {});
/// Without axes, rolls the flattened elements by one shift.
VARP roll(const VARP& x, const Ints& shifts, const Ints& axes = {});
/// Zeroes what lies above a diagonal of the last two axes. Diagonal 1 is the one above the main one.
VARP tril(const VARP& x, int64_t diagonal = 0);
/// Zeroes what lies below it.
VARP triu(const VARP& x, int64_t diagonal = 0);

}  // namespace lz
