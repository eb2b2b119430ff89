// Ops that arrange the same elements in another shape or order, or repeat them by broadcasting.
#pragma once

#include "lazulite/varp.hpp"

namespace lz {

/// The dimensions as an int64 vector. Unlike `shape()`, it follows a free dimension.
VARP shapeOf(const VARP& x);

/// One dimension may be -1, and takes what is left.
VARP reshape(const VARP& x, const Shape& shape);
VARP reshapeTo(const VARP& x, const VARP& shape);
/// Joins the axes from `first` to `last` into one.
VARP flatten(const VARP& x, int64_t first = 0, int64_t last = -1);
/// Removes the given axes of size 1, or all such axes.
VARP squeeze(const VARP& x, const Ints& axes = {});
/// `axes` are positions in the result.
VARP unsqueeze(const VARP& x, const Ints& axes);

VARP permute(const VARP& x, const Ints& order);
/// Swaps two axes.
VARP transpose(const VARP& x, int64_t first = -2, int64_t second = -1);
VARP moveAxis(const VARP& x, int64_t from, int64_t to);

/// Broadcasts `x` against `shape`. A dimension of -1 keeps that of `x`.
VARP expand(const VARP& x, const Shape& shape);
VARP expandTo(const VARP& x, const VARP& shape);

}  // namespace lz
