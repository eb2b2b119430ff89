// Formulas: recipes over slots, and the values that they stand for at present.
#pragma once

#include "express/graph/node.hpp"

namespace lz {

VARPS applyToFormulas(Op op, const VARPS& operands, const Attributes& attributes);

/// What a formula refers to in place of `variable`: for a value over slots, a recipe over those slots.
VARP recipeOf(const VARP& variable);

enum class Freshness : uint8_t {
  /// Evaluated anew only if an input under it was written since.
  Inputs,
  /// Evaluated anew if any slot under it has changed, or a step has gone through it.
  AllSlots,
};

/// The value that any variable stands for now.
VARP currentValue(const VARP& variable, Freshness freshness = Freshness::Inputs);
/// Whether every input under the variable has been written.
bool canEvaluate(const VARP& variable);

}  // namespace lz
