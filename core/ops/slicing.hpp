// What slices and NumPy indices select, for shape rules, decompositions and kernels alike.
#pragma once

#include <limits>
#include <vector>

#include "core/op_table.hpp"

namespace lz {

/// Bounds that lie past either end of any axis.
inline constexpr int64_t kPastLast = std::numeric_limits<int64_t>::max();
inline constexpr int64_t kBeforeFirst = -kPastLast;

/// The positions `first`, `first + step`, ... of one axis. `count` is `kFree` if it is not known yet.
struct Progression {
  int64_t first = 0;
  int64_t step = 1;
  int64_t count = 0;
};

/// Python's `range(size)[start:stop:step]`.
Progression resolveSlice(int64_t start, int64_t stop, int64_t step, int64_t size);
/// For each axis of `shape`, what the attributes "starts", "stops", "steps" and "axes" select.
std::vector<Progression> resolveSlices(const Attributes& attributes, const Shape& shape);

/// The attribute "entries" of `Index` and `IndexPut` lists these, each followed by its three numbers.
/// Files store them by number, so a new one goes at the end.
enum class EntryKind : uint8_t {
  /// The position.
  Integer,
  /// Start, stop and step.
  Slice,
  NewAxis,
  Ellipsis,
  /// Takes the next operand.
  Indices,
  /// Takes the next two: the mask, and the flat positions at which it is true.
  Mask,
};

/// An index in three steps: a slice, a reshape, and one lookup along all axes that operands index.
struct ResolvedIndex {
  /// The attributes of the slice, whose `axes` are empty if it keeps everything.
  Ints starts, stops, steps, axes;
  /// After the reshape, which drops integers' axes, adds new ones and joins those under one mask.
  Shape view;
  /// The axes of `view` that are looked up, and the operands that hold their indices.
  Ints lookupAxes, lookupOperands;
  /// What those operands broadcast to, and how many axes of the result come before it.
  Shape lookupShape;
  int lookupPosition = 0;
  Shape result;
};

ResolvedIndex resolveIndex(const Ints& entries, const Shape& shape, std::span<const Type* const> operands);

}  // namespace lz
