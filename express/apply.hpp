// The one way in which op functions add to a graph.
#pragma once

#include "core/op_table.hpp"
#include "lazulite/varp.hpp"

namespace lz {

/// Checks the operands by the op's shape rule and returns its lazy outputs. Over an input they are
/// formulas, whose dimensions may be free; otherwise they are values, whose shapes are always fixed.
VARPS applyAll(Op op, const VARPS& operands, const Attributes& attributes = {});

/// The same for an op of which only the first output matters.
VARP apply(Op op, const VARPS& operands, const Attributes& attributes = {});

/// A value with these contents: cheaper than `constant`, which is a slot that can change its kind.
VARP literal(Tensor contents);

/// The type that holds for every evaluation of `x`. Op functions use it instead of `VARP::type`, so that
/// they fix no free dimension of a formula.
const Type& declaredType(const VARP& x);

}  // namespace lz
