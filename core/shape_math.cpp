#include "core/shape_math.hpp"

#include <algorithm>
#include <numeric>

#include "core/message.hpp"

namespace lz {

int normalizeAxis(int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) fail<ShapeError>("axis ", axis, " is out of range for rank ", rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

Ints normalizeAxes(const Ints& axes, int rank) {
  Ints result;
  result.reserve(axes.size());
  for (const int64_t axis : axes) {
    const int64_t normalized = normalizeAxis(axis, rank);
    if (std::find(result.begin(), result.end(), normalized) != result.end()) {
      fail<ShapeError>("axis ", axis, " is repeated in ", listText(axes));
    }
    result.push_back(normalized);
  }
  return result;
}

Ints allAxes(int rank) {
  Ints axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

int64_t productOf(const Shape& shape, int first, int last) {
  // Zeros are left out of the check, so that no product over some of the axes can overflow either.
  int64_t product = 1;
  bool empty = false;
  bool free = false;
  for (int axis = first; axis < last; ++axis) {
    empty |= shape[axis] == 0;
    free |= shape[axis] < 0;
    if (shape[axis] > 0 &&
        (__builtin_mul_overflow(product, shape[axis], &product) || product > kMaxElements)) {
      fail<ShapeError>("the shape ", shape, " has more than the limit of ", kMaxElements, " elements");
    }
  }
  return empty ? 0 : free ? kFree : product;
}

Ints stridesOf(const Shape& shape) {
  Ints strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis > 1; --axis) strides[axis - 2] = strides[axis - 1] * shape[axis - 1];
  return strides;
}

Shape broadcastShapes(const Shape& a, const Shape& b) {
  Shape result = a.size() >= b.size() ? a : b;
  const Shape& shorter = a.size() >= b.size() ? b : a;
  const size_t offset = result.size() - shorter.size();
  for (size_t axis = 0; axis < shorter.size(); ++axis) {
    int64_t& size = result[offset + axis];
    const int64_t other = shorter[axis];
    if (other == 1 || other == size) continue;
    if (size == 1 || size == kFree) {
      size = other;
    } else if (other != kFree) {
      fail<ShapeError>("the shapes ", a, " and ", b, " do not broadcast: counted from the last axis, sizes ",
                       "must be equal or 1");
    }
  }
  return result;
}

Ints permuted(const Ints& values, const Ints& order) {
  Ints result(order.size());
  for (size_t i = 0; i < order.size(); ++i) result[i] = values[order[i]];
  return result;
}

Ints inversePermutation(const Ints& order) {
  Ints inverse(order.size());
  for (size_t i = 0; i < order.size(); ++i) inverse[order[i]] = static_cast<int64_t>(i);
  return inverse;
}

void validateShape(const Shape& shape, bool allowFree) {
  if (shape.size() > kMaxRank) fail<ShapeError>("rank ", shape.size(), " is past the limit of ", kMaxRank);
  for (const int64_t size : shape) {
    if (size < (allowFree ? kFree : 0))
      fail<ShapeError>("the shape ", listText(shape), " has a negative size");
  }
  elementCount(shape);
}

}  // namespace lz
