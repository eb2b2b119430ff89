// Builds a recorded graph over placeholders, whose shapes are fixed and whose contents are not known.
#pragma once

#include "express/graph/node.hpp"
#include "formats/cpp/routines.hpp"

namespace lz::cpp {

/// What the graphs of one model are built over.
struct Leaves {
  /// Placeholders for `Routines::inputs` and `Routines::states`.
  VARPS inputs;
  VARPS states;
  /// For each of the model's slots, its state, or nothing if it is constant.
  VARPS slots;

  VARPS placeholders() const;
  VARPS operandsOf(const Model& model, const ModelGraph& graph) const;
};

/// The values `wanted`; an input among them gives its final contents. If the graph needs to see its data,
/// that is added to `obstacles`, and the result goes on with every other value, to be searched for more.
VARPS replayFixed(const Program& program, const VARPS& operands, const ValueIds& wanted, const VARP& firstKey,
                  Obstacles& obstacles);

}  // namespace lz::cpp
