// From graphs over placeholders to Programs of primitive ops.
#pragma once

#include "core/program.hpp"
#include "lazulite/varp.hpp"

namespace lz {

/// The program that computes `roots` from `placeholders`. Every other leaf becomes a constant.
Program programOver(const VARPS& placeholders, const VARPS& roots);

/// Replaces each composite op and each call by its decomposition.
Program inlineComposites(Program program);
/// The same, and for each op that `isReplaced`, which must have a decomposition.
Program inlineComposites(Program program, bool (*isReplaced)(Op));

}  // namespace lz
