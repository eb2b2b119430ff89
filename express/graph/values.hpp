// Building values: the part of `apply` that formulas, programs and functions share.
#pragma once

#include "express/graph/node.hpp"

namespace lz {

/// Applies an op to values and to slots other than inputs. A random op draws a key unless it is given one.
VARPS applyToValues(Op op, const VARPS& operands, const Attributes& attributes, const VARP& key = {});

/// The node of a value whose output types are known: takes the slots' versions and leaves effects pending.
NodePtr makeValue(Op op, const VARPS& operands, const Attributes& attributes, Types types, const VARP& key);

/// The first of `count` fresh random keys, as an int64 scalar.
VARP drawKeys(int count);

/// Runs the op's shape rule. An error names the op and its first named operand.
Types checkedTypes(Op op, std::span<const VARP> operands, const Attributes& attributes);

/// `attributes` with those that come from operands filled in: by reading the operand where it is a value, and
/// with `kUnknown` where it is a formula.
Attributes suppliedAttributes(Op op, const VARPS& operands, const Attributes& attributes);

/// Whether an op on this variable gives a formula.
bool isSymbolic(const VARP& variable);

/// The node's op again, as a new forward call on other operands. They are as many as `operandCountOf` says.
VARPS applyAgain(const Node& node, const VARPS& operands);
/// Leaves out a value's random key.
size_t operandCountOf(const Node& node);

}  // namespace lz
