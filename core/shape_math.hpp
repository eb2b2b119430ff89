// Axes, strides and broadcasting. Everything but `stridesOf` takes free dimensions.
#pragma once

#include "lazulite/shape.hpp"

namespace lz {

/// `axis` counted from the front. Throws if it is outside `rank`.
int normalizeAxis(int64_t axis, int rank);
/// The same for each, in the given order. Throws if one is repeated.
Ints normalizeAxes(const Ints& axes, int rank);
/// 0, 1, ..., `rank` - 1.
Ints allAxes(int rank);

/// Whether two dimensions can be the same.
inline bool mayEqual(int64_t a, int64_t b) { return a == b || a == kFree || b == kFree; }
/// The product of the dimensions from `first` up to, not including, `last`.
int64_t productOf(const Shape& shape, int first, int last);
/// Row-major strides, in elements.
Ints stridesOf(const Shape& shape);
Shape broadcastShapes(const Shape& a, const Shape& b);
/// `values[order[0]], values[order[1]], ...`
Ints permuted(const Ints& values, const Ints& order);
Ints inversePermutation(const Ints& order);
/// Throws for a negative dimension other than an allowed `kFree`, and past the limits of rank and size.
void validateShape(const Shape& shape, bool allowFree);

constexpr int64_t ceilDivide(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t roundUp(int64_t a, int64_t multiple) { return ceilDivide(a, multiple) * multiple; }

}  // namespace lz
