// Reading and replacing elements by index or by mask. A negative index counts from the end, and one
// outside its axis is an `IndexError` when the result is computed.
#pragma once

#include <optional>
#include <variant>

#include "lazulite/ops/elementwise.hpp"

namespace lz {

/// Python's `start:stop:step`.
struct Slice {
  std::optional<int64_t> start;
  std::optional<int64_t> stop;
  int64_t step = 1;
};
/// Python's `None` and `...` in an index.
struct NewAxis {};
struct Ellipsis {};
/// A variable holds integer indices or a bool mask.
using IndexEntry = std::variant<int64_t, Slice, NewAxis, Ellipsis, VARP>;

/// NumPy's `x[entries]`, as in `index(x, {Ellipsis{}, Slice{.step = 2}, rows})`.
VARP index(const VARP& x, const std::vector<IndexEntry>& entries);
/// `x` as it would be after `x[entries] = values`; of equal indices the last wins.
/// With `accumulate`, every value is added instead.
VARP indexPut(const VARP& x, const std::vector<IndexEntry>& entries, const Operand& values,
              bool accumulate = false);

/// Replaces `axis` by the axes of `indices`: `numpy.take`, and `torch.index_select` for a vector.
VARP take(const VARP& x, const VARP& indices, int64_t axis = 0);
/// Rows of `weight`. Negative indices are errors, and the row `paddingIndex` gets no gradient.
VARP embedding(const VARP& indices, const VARP& weight, std::optional<int64_t> paddingIndex = {});
/// `x` with `updates` added at the positions that `take` would read.
VARP indexAdd(const VARP& x, int64_t axis, const VARP& indices, const VARP& updates);

/// The result has the shape of `indices`, which replace the position along `axis` element by element.
VARP gather(const VARP& x, int64_t axis, const VARP& indices);

enum class ScatterReduction : uint8_t { Replace = 0, Sum = 1, Prod = 2, Max = 3, Min = 4, Mean = 5 };

/// `x` with `updates` put where `gather` would read. Unless `includeSelf`, an element of `x` that gets an
/// update takes no part in the reduction.
VARP scatter(const VARP& x, int64_t axis, const VARP& indices, const Operand& updates,
             ScatterReduction reduction = ScatterReduction::Replace, bool includeSelf = true);

/// Adds a last axis of size `classes`.
VARP oneHot(const VARP& labels, int64_t classes, DType dtype = DType::Int64);
VARP maskedFill(const VARP& x, const VARP& mask, const Operand& value);

// The shapes of the following depend on the data, so their operands are computed when they are values.

/// One row of coordinates for each element that is not zero, in row-major order.
VARP nonzero(const VARP& x);
VARP maskedSelect(const VARP& x, const VARP& mask);

struct UniqueResult {
  VARP values;
  /// Where each value first occurs.
  VARP indices;
  /// For each element, or each position of the axis, its place in `values`. Always a vector.
  VARP inverse;
  VARP counts;
};

/// The distinct elements, or the distinct positions of `axis`: ascending, or else in order of occurrence.
UniqueResult unique(const VARP& x, std::optional<int64_t> axis = {}, bool sorted = true);

/// Non-maximum suppression of [N, 4] boxes, given as two opposite corners. Returns the indices of those that
/// overlap no kept box of a higher score by more than `iouThreshold`, best first and at most `limit`.
VARP nms(const VARP& boxes, const VARP& scores, double iouThreshold, std::optional<int64_t> limit = {});

}  // namespace lz
