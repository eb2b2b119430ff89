// Building blocks of the references: broadcasting, reducing and working along one axis.
#pragma once

#include <limits>

#include "tests/ops/op_case.hpp"

namespace lz::test {

using Numbers = std::vector<double>;

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

/// `combine` gets one element of each array.
Array broadcastMap(const Arrays& arrays, const std::function<double(const Numbers&)>& combine);
Array mapped(const Array& x, const std::function<double(double)>& f);
/// `reduce` gets the elements that go into one of the result, in row-major order. No axes means all.
Array reduced(const Array& x, Ints axes, bool keepDims, const std::function<double(const Numbers&)>& reduce);
/// Replaces each line along `axis` by one of `size` elements.
Array alongAxis(const Array& x, int64_t axis, int64_t size, const std::function<Numbers(const Numbers&)>& f);
/// The elements of `x` in `shape`, each read at the index that `source` gives.
Array rearranged(const Array& x, const Shape& shape, const std::function<Ints(Ints)>& source);
int64_t sizeOf(const Array& x, int64_t axis);

double sumOf(const Numbers& values);
double meanOf(const Numbers& values);
double varianceOf(const Numbers& values, double correction);
double logSumExpOf(const Numbers& values);

/// "1x2x3", for the names of rows.
std::string label(const Ints& values);
std::string label(DType dtype);
std::vector<DType> allDTypes();
/// Small numbers of any dtype. `least` must be below 2.
Input anyOf(Shape shape, DType dtype, double least = -9);

}  // namespace lz::test
