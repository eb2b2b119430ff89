// Reverse-mode differentiation of values.
#pragma once

#include "lazulite/varp.hpp"

namespace lz {

/// The gradients of `xs`, given those of `ys`; an empty VARP where none arrives or is given.
/// A slot among `xs` gets the sum over all of its versions.
VARPS backpropagate(const VARPS& ys, const VARPS& dys, const VARPS& xs);

[[noreturn]] void failAlreadyStepped();

}  // namespace lz
