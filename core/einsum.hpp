// An Einstein sum's equation, parsed and checked against its operands.
#pragma once

#include <string_view>
#include <vector>

#include "lazulite/shape.hpp"

namespace lz {

/// Indices are numbers: a letter's character code, or one past the letters for each axis under "...".
struct EinsumEquation {
  /// Throws if the equation is malformed or does not fit the shapes, whose dimensions may be free.
  EinsumEquation(std::string_view text, const std::vector<Shape>& shapes);

  Shape shapeOf(const Ints& indices) const;

  /// The index of each axis.
  std::vector<Ints> operands;
  Ints result;
  /// By index, after broadcasting.
  Ints sizes;
};

}  // namespace lz
