// Variables made from numbers alone.
#pragma once

#include <optional>

#include "lazulite/varp.hpp"

namespace lz {

/// A variable of rank 0. Without a dtype it is bool, int64 or float32.
VARP scalar(Scalar value, std::optional<DType> dtype = {});
VARP full(const Shape& shape, Scalar value, std::optional<DType> dtype = {});
VARP zeros(const Shape& shape, DType dtype = DType::Float32);
VARP ones(const Shape& shape, DType dtype = DType::Float32);
VARP fullLike(const VARP& x, Scalar value);
VARP zerosLike(const VARP& x);
VARP onesLike(const VARP& x);
/// 0, 1, ..., `count` - 1.
VARP arange(int64_t count, DType dtype = DType::Int64);
VARP arange(Scalar start, Scalar stop, Scalar step = 1, std::optional<DType> dtype = {});
VARP linspace(double start, double stop, int64_t count, DType dtype = DType::Float32);
VARP eye(int64_t rows, int64_t columns, DType dtype = DType::Float32);

}  // namespace lz
