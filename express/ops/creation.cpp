// Filled tensors and ranges. They are expressions, so none takes memory until it is read.
#include "lazulite/ops/creation.hpp"

#include <cmath>

#include "core/message.hpp"
#include "core/shape_math.hpp"
#include "express/apply.hpp"
#include "lazulite/ops/elementwise.hpp"
#include "lazulite/ops/reshape.hpp"

namespace lz {

VARP scalar(Scalar value, std::optional<DType> dtype) {
  return literal(Tensor::scalar(value, dtype.value_or(value.dtype())));
}

VARP full(const Shape& shape, Scalar value, std::optional<DType> dtype) {
  validateShape(shape, false);
  return shape.empty() ? scalar(value, dtype) : expand(scalar(value, dtype), shape);
}

VARP zeros(const Shape& shape, DType dtype) { return full(shape, 0, dtype); }

VARP ones(const Shape& shape, DType dtype) { return full(shape, 1, dtype); }

VARP fullLike(const VARP& x, Scalar value) {
  const Type& type = declaredType(x);
  return isFixed(type.shape) ? full(type.shape, value, type.dtype)
                             : expandTo(scalar(value, type.dtype), shapeOf(x));
}

VARP zerosLike(const VARP& x) { return fullLike(x, 0); }

VARP onesLike(const VARP& x) { return fullLike(x, 1); }

VARP arange(int64_t count, DType dtype) { return cast(apply(Op::Iota, {}, {{"count", count}}), dtype); }

VARP arange(Scalar start, Scalar stop, Scalar step, std::optional<DType> dtype) {
  const bool isReal = isFloating(start.dtype()) || isFloating(stop.dtype()) || isFloating(step.dtype());
  const double span = isReal
                          ? stop.real() - start.real()
                          : static_cast<double>(static_cast<long double>(stop.integer()) - start.integer());
  const double count = std::ceil(span / step.real());
  if (!std::isfinite(count) || count > kMaxElements) {
    fail("arange: steps of ", step.real(), " do not lead from ", start.real(), " to ", stop.real());
  }
  const VARP index =
      arange(static_cast<int64_t>(std::max(count, 0.0)), isReal ? DType::Float64 : DType::Int64);
  return cast(index * step + start, dtype.value_or(isReal ? DType::Float32 : DType::Int64));
}

VARP linspace(double start, double stop, int64_t count, DType dtype) {
  if (count < 0) fail<ShapeError>("linspace: the count is ", count, " but must not be negative");
  const VARP index = arange(count, DType::Float64);
  if (count <= 1) return cast(index + start, dtype);
  const double step = (stop - start) / static_cast<double>(count - 1);
  return cast(where(index < count - 1, index * step + start, stop), dtype);
}

VARP eye(int64_t rows, int64_t columns, DType dtype) {
  validateShape({rows, columns}, false);
  return cast(equal(unsqueeze(arange(rows), {1}), arange(columns)), dtype);
}

}  // namespace lz
